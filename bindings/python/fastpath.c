/* Base classes for Queue and Request that take the per-step calls straight to the core. Through
 * Python and cffi, a start and a wait would cost several times mpi4py's.
 *
 * Only plain success is handled here. The core changes nothing when it refuses a call, so all else
 * goes to the subclass's method of the same name with a leading underscore, which tries again. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stddef.h>
#include <structmember.h>

#include "mpistream_core.h"
#include "numba_frames.h"

enum { MOST_REQUESTS = 64 };
static const double SYNCHRONIZE_SECONDS = 0.02;

typedef struct {
  PyObject ob_base;
  unsigned long long address; /* of the native object; zero sends every call the slow way */
  char holds_objects;         /* the queue has Python objects to let go of when it synchronizes */
  char may_move;              /* the request has arrays that can change their memory */
  PyObject* kernels;          /* a queue's deque of (function, args, frame, time, ticket) */
} Handle;

typedef ms_status (*Enqueue)(ms_queue*, ms_request* const*, size_t);

/* The core is linked into the cffi module, which passes these to bind(). */
static struct {
  Enqueue start_and_wait, start, wait;
  ms_status (*wait_all)(ms_queue*);
  ms_status (*synchronize)(ms_queue*, double);
  int (*has_leases)(void);
  ms_status (*kernel)(ms_queue*, ms_kernel, void*, const char*, int*);
  uint64_t (*ticket)(const ms_queue*);
  uint64_t (*retired)(const ms_queue*);
} core;

static PyTypeObject* request_type;
static PyObject *append_name, *popleft_name;
/* For each Numba function, (counted arguments, {key: (address, a bytearray with its time)}). */
static PyObject* known_kernels;

static void* native(PyObject* object) { return (void*)(uintptr_t)((Handle*)object)->address; }

static PyObject* tuple_of(PyObject* const* args, Py_ssize_t count) {
  PyObject* tuple = PyTuple_New(count);
  for (Py_ssize_t i = 0; tuple && i < count; ++i) PyTuple_SetItem(tuple, i, Py_NewRef(args[i]));
  return tuple;
}

static PyObject* call_with_keywords(PyObject* self, const char* name, PyObject* const* args,
                                    Py_ssize_t count, PyObject* names) {
  PyObject* method = PyObject_GetAttrString(self, name);
  PyObject* positional = method ? tuple_of(args, count) : NULL;
  PyObject* keywords = positional ? PyDict_New() : NULL;
  for (Py_ssize_t i = 0; keywords && names && i < PyTuple_Size(names); ++i) {
    if (PyDict_SetItem(keywords, PyTuple_GetItem(names, i), args[count + i]) != 0)
      Py_CLEAR(keywords);
  }
  PyObject* result = keywords ? PyObject_Call(method, positional, keywords) : NULL;
  Py_XDECREF(keywords);
  Py_XDECREF(positional);
  Py_XDECREF(method);
  return result;
}

static PyObject* call_slowly(PyObject* self, const char* name, PyObject* const* args,
                             Py_ssize_t count) {
  return call_with_keywords(self, name, args, count, NULL);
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

/* Drops the kernels that have run. No Python code runs between the test and the removal. */
static void release(PyObject* kernels, uint64_t retired) {
  while (kernels && PyObject_Size(kernels) > 0) {
    PyObject* oldest = PySequence_GetItem(kernels, 0);
    const int has_run = oldest && PyLong_AsUnsignedLongLong(PyTuple_GetItem(oldest, 4)) <= retired;
    Py_XDECREF(oldest);
    if (!has_run) return;
    Py_XDECREF(PyObject_CallMethodObjArgs(kernels, popleft_name, NULL));
  }
}

/* Returns the known kernel's (address, time), with its frame in `frame`; or else null. */
static PyObject* look_up(PyObject* const* args, Py_ssize_t count, Frame* frame, size_t* size) {
  Key key;
  PyObject* known = count > 0 ? PyDict_GetItem(known_kernels, args[0]) : NULL;
  if (!known) return NULL;
  const uint64_t counted = PyLong_AsUnsignedLongLong(PyTuple_GetItem(known, 0));
  *size = fill_frame(frame, &key, args + 1, count - 1, counted);
  PyObject* bytes = *size ? PyBytes_FromStringAndSize(key.bytes, (Py_ssize_t)key.size) : NULL;
  PyObject* entry = bytes ? PyDict_GetItem(PyTuple_GetItem(known, 1), bytes) : NULL;
  Py_XDECREF(bytes);
  return Py_XNewRef(entry);
}

static int try_kernel(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  PyObject* kernels = ((Handle*)self)->kernels;
  Frame frame;
  size_t size = 0;
  if (!native(self) || !kernels) return 0;
  release(kernels, core.retired(native(self)));
  PyObject* entry = look_up(args, count, &frame, &size);
  if (!entry) return 0;
  frame.function = PyLong_AsVoidPtr(PyTuple_GetItem(entry, 0));
  PyObject* time = PyTuple_GetItem(entry, 1);
  PyObject* context = PyBytes_FromStringAndSize((const char*)&frame, (Py_ssize_t)size);
  PyObject* held =
      Py_BuildValue("(ONNOO)", args[0], tuple_of(args + 1, count - 1), context, time, Py_None);
  ms_queue* queue = native(self); /* A finalizer may have closed the fast path since. */
  const int is_done = held && queue &&
                      core.kernel(queue, call_frame, PyBytes_AsString(context), NULL,
                                  (int*)PyByteArray_AsString(time)) == MS_OK;
  if (is_done) {
    PyObject* ticket = PyLong_FromUnsignedLongLong(core.ticket(queue));
    PyObject* outcome = ticket && PyTuple_SetItem(held, 4, ticket) == 0
                            ? PyObject_CallMethodObjArgs(kernels, append_name, held, NULL)
                            : NULL;
    if (!outcome) held = NULL; /* Leak it, since the stream is going to use it. */
    Py_XDECREF(outcome);
  }
  Py_XDECREF(held);
  Py_DECREF(entry);
  return is_done;
}

static PyObject* enqueue_kernel(PyObject* self, PyObject* const* args, Py_ssize_t count,
                                PyObject* names) {
  const int is_done = !names && try_kernel(self, args, count);
  PyErr_Clear();
  return is_done ? Py_NewRef(Py_None)
                 : call_with_keywords(self, "_enqueue_kernel", args, count, names);
}

static PyObject* synchronize(PyObject* self, PyObject* const* args, Py_ssize_t count,
                             PyObject* names) {
  ms_queue* queue = native(self);
  if (queue && count == 0 && !names && !((Handle*)self)->holds_objects) {
    PyThreadState* thread = PyEval_SaveThread();
    const ms_status status = core.synchronize(queue, SYNCHRONIZE_SECONDS);
    PyEval_RestoreThread(thread);
    if (status == MS_OK) release(((Handle*)self)->kernels, core.retired(queue));
    if (status == MS_OK && !core.has_leases()) return Py_NewRef(Py_None);
  }
  return call_with_keywords(self, "_synchronize", args, count, names);
}

static PyObject* release_kernels(PyObject* Py_UNUSED(module), PyObject* args) {
  PyObject* kernels = NULL;
  unsigned long long retired = 0;
  if (!PyArg_ParseTuple(args, "OK", &kernels, &retired)) return NULL;
  release(kernels, retired);
  return Py_NewRef(Py_None);
}

static PyObject* numba_frame(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  Frame frame;
  Key key;
  const size_t size =
      fill_frame(&frame, &key, args + 2, count - 2, PyLong_AsUnsignedLongLong(args[1]));
  if (size == 0) return Py_NewRef(Py_None);
  frame.function = PyLong_AsVoidPtr(args[0]);
  return Py_BuildValue("y#y#ii", &frame, (Py_ssize_t)size, key.bytes, (Py_ssize_t)key.size,
                       frame.word_count, frame.real_count);
}

static PyObject* bind(PyObject* Py_UNUSED(module), PyObject* args) {
  unsigned long long at[9];
  PyObject *array = NULL, *scalar = NULL;
  if (!PyArg_ParseTuple(args, "OOKKKKKKKKK", &array, &scalar, &at[0], &at[1], &at[2], &at[3],
                        &at[4], &at[5], &at[6], &at[7], &at[8]))
    return NULL;
  set_numpy_types(array, scalar);
  core.start_and_wait = (Enqueue)at[0];
  core.start = (Enqueue)at[1];
  core.wait = (Enqueue)at[2];
  core.wait_all = (ms_status (*)(ms_queue*))at[3];
  core.synchronize = (ms_status (*)(ms_queue*, double))at[4];
  core.has_leases = (int (*)(void))at[5];
  core.kernel = (ms_status (*)(ms_queue*, ms_kernel, void*, const char*, int*))at[6];
  core.ticket = (uint64_t (*)(const ms_queue*))at[7];
  core.retired = (uint64_t (*)(const ms_queue*))at[8];
  return Py_BuildValue("NN", PyLong_FromVoidPtr(call_frame),
                       PyLong_FromVoidPtr(call_with_settings));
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
    {"enqueue_kernel", AS_METHOD(enqueue_kernel), METH_FASTCALL | METH_KEYWORDS,
     "enqueue_kernel($self, /, fn, *args, **kwargs)\n--\n\n"
     "Call `fn(*args, **kwargs)` in stream order. It may not call mpistream.\n\n"
     "On the host, a Numba function runs without the GIL, and an exception fails the queue. On a\n"
     "GPU, `fn` is a launcher: it is called at once, with the queue's stream current. Scalars are\n"
     "bound now: pass a changing value as a one-element array."},
    {"synchronize", AS_METHOD(synchronize), METH_FASTCALL | METH_KEYWORDS,
     "synchronize($self, /, timeout=None)\n--\n\n"
     "Block until the enqueued work has run, and raise the queue's failure if it has one.\n\n"
     "After `timeout` seconds it raises Timeout; the work goes on, and it may be called again."},
    {NULL, NULL, 0, NULL}};

static PyMemberDef members[] = {
    {"_address", T_ULONGLONG, offsetof(Handle, address), 0, NULL},
    {"_holds_objects", T_BOOL, offsetof(Handle, holds_objects), 0, NULL},
    {"_may_move", T_BOOL, offsetof(Handle, may_move), 0, NULL},
    {"_kernels", T_OBJECT, offsetof(Handle, kernels), 0, NULL},
    {NULL, 0, 0, 0, NULL}};

static PyObject* add_type(PyObject* module, const char* name, PyMethodDef* methods) {
  PyType_Slot slots[] = {
      {Py_tp_members, members}, {methods ? Py_tp_methods : 0, methods}, {0, NULL}};
  PyType_Spec spec = {name, sizeof(Handle), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  PyObject* type = PyType_FromSpec(&spec);
  return type && PyModule_AddType(module, (PyTypeObject*)type) == 0 ? type : NULL;
}

PyMODINIT_FUNC PyInit__fastpath(void) {
  static PyMethodDef functions[] = {{"bind", bind, METH_VARARGS, NULL},
                                    {"release_kernels", release_kernels, METH_VARARGS, NULL},
                                    {"numba_frame", AS_METHOD(numba_frame), METH_FASTCALL, NULL},
                                    {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                   .m_name = "mpistream._fastpath",
                                   .m_size = -1,
                                   .m_methods = functions};
  PyObject* module = PyModule_Create(&definition);
  if (!module) return NULL;
  request_type = (PyTypeObject*)add_type(module, "mpistream._fastpath.RequestBase", NULL);
  append_name = PyUnicode_InternFromString("append");
  popleft_name = PyUnicode_InternFromString("popleft");
  known_kernels = PyDict_New();
  if (!request_type || !append_name || !popleft_name ||
      PyModule_AddObjectRef(module, "known_kernels", known_kernels) != 0 ||
      !add_type(module, "mpistream._fastpath.QueueBase", queue_methods)) {
    Py_CLEAR(module);
  }
  return module;
}
