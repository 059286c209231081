/* mpistream._dlpack: reads a capsule with DLPack's own header. NumPy's reader would refuse GPU
 * memory and bfloat16. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlpack/dlpack.h>

static PyObject* read_capsule(PyObject* Py_UNUSED(module), PyObject* capsule) {
  const int has_version = PyCapsule_IsValid(capsule, "dltensor_versioned");
  void* pointer = PyCapsule_GetPointer(capsule, has_version ? "dltensor_versioned" : "dltensor");
  if (pointer == NULL) return NULL;
  const DLManagedTensorVersioned* versioned = pointer;
  const DLTensor* tensor = has_version ? &versioned->dl_tensor : pointer;
  const Py_ssize_t bytes = tensor->ndim * (Py_ssize_t)sizeof(int64_t);
  return Py_BuildValue("(Kiiiiy#y#i)", (uintptr_t)tensor->data + tensor->byte_offset,
                       tensor->device.device_type, tensor->dtype.code, tensor->dtype.bits,
                       tensor->dtype.lanes, tensor->shape, bytes, tensor->strides, bytes,
                       !has_version || (versioned->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0);
}

PyMODINIT_FUNC PyInit__dlpack(void) {
  static PyMethodDef functions[] = {{"read", read_capsule, METH_O, NULL}, {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT, .m_name = "mpistream._dlpack", .m_methods = functions};
  return PyModule_Create(&definition);
}
