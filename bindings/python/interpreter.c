/* mpistream._interpreter: two changes to how Python exits, which cannot be made in Python. */
#include <Python.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef PyObject* (*FastFunction)(PyObject*, PyObject* const*, Py_ssize_t);

static FastFunction plain_exit;
static int final_status;

static PyObject* exit_with_instance(PyObject* module, PyObject* const* args, Py_ssize_t count) {
  PyObject *type, *value, *traceback;
  plain_exit(module, args, count); /* It always raises. */
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  PyErr_Restore(type, value, traceback);
  return NULL;
}

/* Python 3.11's sys.exit passes its status on without making a SystemExit, which later versions
 * make. The function is changed in place, since the program may already hold a reference to it. */
static PyObject* make_exit_raise_instances(PyObject* Py_UNUSED(self), PyObject* sys) {
  const PyModuleDef* definition = PyModule_GetDef(sys);
  if (definition == NULL) return NULL;
  for (PyMethodDef* method = definition->m_methods; method->ml_name != NULL; ++method) {
    if (strcmp(method->ml_name, "exit") == 0 && method->ml_flags == METH_FASTCALL && !plain_exit) {
      plain_exit = (FastFunction)(void (*)(void))method->ml_meth;
      method->ml_meth = (PyCFunction)(void (*)(void))exit_with_instance;
    }
  }
  Py_RETURN_NONE;
}

static void end_process(void) {
  fflush(NULL);
  if (final_status < 0) {
    signal(-final_status, SIG_DFL);
    raise(-final_status);
  }
  _exit(final_status);
}

/* Ends the process before mpi4py's Py_AtExit function can call MPI_Finalize. Python calls such
 * functions last of all, and the newest first. A negative status names a signal to die of. */
static PyObject* exit_before_mpi4py(PyObject* Py_UNUSED(self), PyObject* status) {
  final_status = (int)PyLong_AsLong(status);
  if (PyErr_Occurred()) return NULL;
  if (Py_AtExit(end_process) != 0) end_process();
  Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit__interpreter(void) {
  static PyMethodDef functions[] = {
      {"make_exit_raise_instances", make_exit_raise_instances, METH_O, NULL},
      {"exit_before_mpi4py", exit_before_mpi4py, METH_O, NULL},
      {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT, .m_name = "mpistream._interpreter", .m_methods = functions};
  return PyModule_Create(&definition);
}
