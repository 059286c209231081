/* Base classes for Queue and Request that take the per-step calls straight to the core. Through
 * Python and cffi, a start and a wait would cost several times mpi4py's.
 *
 * Only plain success is handled here. The core changes nothing when it refuses a call, so all else
 * goes to the subclass's method of the same name with a leading underscore, which tries again. */
#include <Python.h>
#include <stddef.h>
#include <structmember.h>

#include "mpistream_core.h"

enum { MOST_REQUESTS = 64 };
static const double SYNCHRONIZE_SECONDS = 0.02;

typedef struct {
  PyObject ob_base;
  unsigned long long address; /* of the native object; zero sends every call the slow way */
  char holds_objects;         /* the queue has Python objects to let go of when it synchronizes */
  char may_move;              /* the request has arrays that can change their memory */
} Handle;

typedef ms_status (*Enqueue)(ms_queue*, ms_request* const*, size_t);

/* The core is linked into the cffi module, which passes these to bind(). */
static struct {
  Enqueue start_and_wait, start, wait;
  ms_status (*wait_all)(ms_queue*);
  ms_status (*synchronize)(ms_queue*, double);
  int (*has_leases)(void);
} core;

static PyTypeObject* request_type;

static void* native(PyObject* object) { return (void*)(uintptr_t)((Handle*)object)->address; }

static PyObject* call_slowly(PyObject* self, const char* name, PyObject* const* args,
                             Py_ssize_t count) {
  PyObject* method = PyObject_GetAttrString(self, name);
  PyObject* positional = method ? PyTuple_New(count) : NULL;
  PyObject* result = NULL;
  if (positional) {
    for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(positional, i, Py_NewRef(args[i]));
    result = PyObject_CallObject(method, positional);
  }
  Py_XDECREF(positional);
  Py_XDECREF(method);
  return result;
}

static int has_moved(PyObject* request) {
  PyObject* answer = PyObject_CallMethod(request, "_has_moved", NULL);
  if (!answer) PyErr_Clear();
  const int has = answer != Py_False;
  Py_XDECREF(answer);
  return has;
}

static int try_enqueue(Enqueue call, PyObject* self, PyObject* const* args, Py_ssize_t count) {
  ms_request* requests[MOST_REQUESTS];
  if (!native(self) || count == 0 || count > MOST_REQUESTS) return 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!PyObject_TypeCheck(args[i], request_type) || !native(args[i])) return 0;
    if (call != core.wait && ((Handle*)args[i])->may_move && has_moved(args[i])) return 0;
    requests[i] = native(args[i]);
  }
  return call(native(self), requests, (size_t)count) == MS_OK;
}

static PyObject* enqueue(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  if (try_enqueue(core.start_and_wait, self, args, count)) return Py_NewRef(Py_None);
  return call_slowly(self, "_enqueue", args, count);
}

static PyObject* enqueue_start(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  if (try_enqueue(core.start, self, args, count)) return Py_NewRef(Py_None);
  return call_slowly(self, "_enqueue_start", args, count);
}

static PyObject* enqueue_wait(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  const int done = count == 0 ? native(self) && core.wait_all(native(self)) == MS_OK
                              : try_enqueue(core.wait, self, args, count);
  return done ? Py_NewRef(Py_None) : call_slowly(self, "_enqueue_wait", args, count);
}

static PyObject* synchronize(PyObject* self, PyObject* args, PyObject* keywords) {
  ms_queue* queue = native(self);
  if (queue && PyTuple_Size(args) == 0 && !keywords && !((Handle*)self)->holds_objects) {
    PyThreadState* thread = PyEval_SaveThread();
    const ms_status status = core.synchronize(queue, SYNCHRONIZE_SECONDS);
    PyEval_RestoreThread(thread);
    if (status == MS_OK && !core.has_leases()) return Py_NewRef(Py_None);
  }
  PyObject* method = PyObject_GetAttrString(self, "_synchronize");
  PyObject* result = method ? PyObject_Call(method, args, keywords) : NULL;
  Py_XDECREF(method);
  return result;
}

static PyObject* bind(PyObject* Py_UNUSED(module), PyObject* args) {
  unsigned long long at[6];
  if (!PyArg_ParseTuple(args, "KKKKKK", &at[0], &at[1], &at[2], &at[3], &at[4], &at[5]))
    return NULL;
  core.start_and_wait = (Enqueue)at[0];
  core.start = (Enqueue)at[1];
  core.wait = (Enqueue)at[2];
  core.wait_all = (ms_status (*)(ms_queue*))at[3];
  core.synchronize = (ms_status (*)(ms_queue*, double))at[4];
  core.has_leases = (int (*)(void))at[5];
  return Py_NewRef(Py_None);
}

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

static PyMethodDef queue_methods[] = {
    {"enqueue", AS_METHOD(enqueue), METH_FASTCALL,
     "enqueue($self, /, *requests)\n--\n\n"
     "Start matched requests, and hold the stream until they have finished.\n\n"
     "It is enqueue_start and enqueue_wait together, which on a GPU is one launch."},
    {"enqueue_start", AS_METHOD(enqueue_start), METH_FASTCALL,
     "enqueue_start($self, /, *requests)\n--\n\n"
     "Start matched requests in stream order. A start never blocks the stream."},
    {"enqueue_wait", AS_METHOD(enqueue_wait), METH_FASTCALL,
     "enqueue_wait($self, /, *requests)\n--\n\n"
     "Hold the stream until started requests, or other queues' events, have finished.\n\n"
     "With no argument, wait for all that this queue has started."},
    {"synchronize", AS_METHOD(synchronize), METH_VARARGS | METH_KEYWORDS,
     "synchronize($self, /, timeout=None)\n--\n\n"
     "Block until the enqueued work has run, and raise the queue's failure if it has one.\n\n"
     "After `timeout` seconds it raises Timeout; the work goes on, and it may be called again."},
    {NULL, NULL, 0, NULL}};

static PyMemberDef members[] = {
    {"_address", T_ULONGLONG, offsetof(Handle, address), 0, NULL},
    {"_holds_objects", T_BOOL, offsetof(Handle, holds_objects), 0, NULL},
    {"_may_move", T_BOOL, offsetof(Handle, may_move), 0, NULL},
    {NULL, 0, 0, 0, NULL}};

static PyObject* add_type(PyObject* module, const char* name, PyMethodDef* methods) {
  PyType_Slot slots[] = {
      {Py_tp_members, members}, {methods ? Py_tp_methods : 0, methods}, {0, NULL}};
  PyType_Spec spec = {name, sizeof(Handle), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  PyObject* type = PyType_FromSpec(&spec);
  return type && PyModule_AddType(module, (PyTypeObject*)type) == 0 ? type : NULL;
}

PyMODINIT_FUNC PyInit__fastpath(void) {
  static PyMethodDef functions[] = {{"bind", bind, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                   .m_name = "mpistream._fastpath",
                                   .m_size = -1,
                                   .m_methods = functions};
  PyObject* module = PyModule_Create(&definition);
  if (!module) return NULL;
  request_type = (PyTypeObject*)add_type(module, "mpistream._fastpath.RequestBase", NULL);
  if (!request_type || !add_type(module, "mpistream._fastpath.QueueBase", queue_methods)) {
    Py_CLEAR(module);
  }
  return module;
}
