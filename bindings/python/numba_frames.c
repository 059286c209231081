#include "numba_frames.h"

#include <stddef.h>
#include <string.h>

enum { FEW_WORDS = 32, DEEPEST_TUPLE = 4 };

typedef struct {
  Frame* frame;
  Key* key;
  int is_counted;
  int is_full;
} Writer;

static PyTypeObject *array_type, *scalar_type;

void set_numpy_types(PyObject* array, PyObject* scalar) {
  array_type = (PyTypeObject*)Py_NewRef(array);
  scalar_type = (PyTypeObject*)Py_NewRef(scalar);
}

static void add_to_key(Writer* writer, const void* bytes, size_t size) {
  Key* key = writer->key;
  writer->is_full |= size > MOST_KEY_BYTES - key->size;
  if (writer->is_full) return;
  memcpy(key->bytes + key->size, bytes, size);
  key->size += size;
}

static void add_word(Writer* writer, int64_t word, int is_in_key) {
  writer->is_full |= writer->frame->word_count == MOST_WORDS;
  if (!writer->is_full) writer->frame->words[writer->frame->word_count++] = word;
  if (is_in_key) add_to_key(writer, &word, sizeof word);
}

/* A float32 lies in the low half of its register. */
static void add_real(Writer* writer, const void* value, size_t size) {
  writer->is_full |= writer->frame->real_count == MOST_REALS;
  if (!writer->is_full) memcpy(&writer->frame->reals[writer->frame->real_count++], value, size);
  if (writer->is_counted) add_to_key(writer, value, size);
}

/* The null owner spares Numba its reference counts. The queue keeps the array alive. */
static void add_array(Writer* writer, PyObject* array, const Py_buffer* view) {
  const char layout[] = {'a', (char)view->ndim, (char)view->readonly,
                         (char)PyBuffer_IsContiguous(view, 'C'),
                         (char)PyBuffer_IsContiguous(view, 'F')};
  add_to_key(writer, layout, sizeof layout);
  add_word(writer, 0, 0);
  add_word(writer, (intptr_t)array, 0);
  add_word(writer, view->len / view->itemsize, 0);
  add_word(writer, view->itemsize, 0);
  add_word(writer, (intptr_t)view->buf, 0);
  for (int axis = 0; axis < view->ndim; ++axis) add_word(writer, view->shape[axis], 1);
  for (int axis = 0; axis < view->ndim; ++axis) add_word(writer, view->strides[axis], 0);
}

static int add_scalar(Writer* writer, const Py_buffer* view) {
  const char kind = view->format[0];
  if (view->ndim != 0 || !strchr("?bBhHiIlLqQfd", kind)) return 0;
  add_to_key(writer, "s", 1);
  if (kind == 'f' || kind == 'd') {
    add_real(writer, view->buf, (size_t)view->itemsize);
    return 1;
  }
  int64_t word = 0;
  memcpy(&word, view->buf, (size_t)view->itemsize);
  add_word(writer, word, writer->is_counted);
  return 1;
}

static int add_buffer(Writer* writer, PyObject* argument, int is_array) {
  Py_buffer view;
  if (PyObject_GetBuffer(argument, &view, PyBUF_RECORDS_RO) != 0) return 0;
  int is_plain = view.itemsize > 0;
  if (is_plain && is_array) add_array(writer, argument, &view);
  if (is_plain && !is_array) is_plain = add_scalar(writer, &view);
  add_to_key(writer, view.format, strlen(view.format) + 1);
  PyBuffer_Release(&view);
  return is_plain;
}

static int add_argument(Writer* writer, PyObject* argument, int depth) {
  if (Py_TYPE(argument) == array_type) return add_buffer(writer, argument, 1);
  if (PyFloat_CheckExact(argument)) {
    const double value = PyFloat_AsDouble(argument);
    add_to_key(writer, "f", 1);
    add_real(writer, &value, sizeof value);
    return 1;
  }
  if (PyLong_CheckExact(argument) || PyBool_Check(argument)) {
    int is_too_large = 0;
    add_to_key(writer, PyBool_Check(argument) ? "?" : "i", 1);
    add_word(writer, PyLong_AsLongLongAndOverflow(argument, &is_too_large), writer->is_counted);
    return !is_too_large;
  }
  if (!PyTuple_CheckExact(argument)) {
    return PyObject_TypeCheck(argument, scalar_type) && add_buffer(writer, argument, 0);
  }
  add_to_key(writer, "(", 1);
  for (Py_ssize_t i = 0; i < PyTuple_Size(argument); ++i) {
    if (depth == DEEPEST_TUPLE || !add_argument(writer, PyTuple_GetItem(argument, i), depth + 1))
      return 0;
  }
  add_to_key(writer, ")", 1);
  return 1;
}

size_t fill_frame(Frame* frame, Key* key, PyObject* const* args, Py_ssize_t count,
                  uint64_t counted) {
#if (defined(__x86_64__) || defined(__aarch64__)) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  const int knows_convention = 1;
#else
  const int knows_convention = 0;
#endif
  Writer writer = {frame, key, 0, !knows_convention || count > 64};
  memset(frame, 0, offsetof(Frame, words));
  key->size = 0;
  for (Py_ssize_t i = 0; i < count && !writer.is_full; ++i) {
    writer.is_counted = (int)(counted >> i & 1);
    writer.is_full |= !add_argument(&writer, args[i], 0);
  }
  PyErr_Clear();
  if (writer.is_full) return 0;
  const size_t words = frame->word_count <= FEW_WORDS ? FEW_WORDS : MOST_WORDS;
  memset(frame->words + frame->word_count, 0, (words - frame->word_count) * sizeof(int64_t));
  return offsetof(Frame, words) + words * sizeof(int64_t);
}

#define EIGHT(F, n) F(n), F(n + 1), F(n + 2), F(n + 3), F(n + 4), F(n + 5), F(n + 6), F(n + 7)
#define FEW(F, n) EIGHT(F, n), EIGHT(F, n + 8), EIGHT(F, n + 16), EIGHT(F, n + 24)
#define MOST(F, n) FEW(F, n), FEW(F, n + 32), FEW(F, n + 64), FEW(F, n + 96)
#define DOUBLE(n) double
#define INT64(n) int64_t
#define REAL(n) frame->reals[n]
#define WORD(n) frame->words[n]
#define CALL(WORDS)                                                             \
  ((int (*)(void*, void**, EIGHT(DOUBLE, 0), WORDS(INT64, 0)))frame->function)( \
      result, &fault->detail, EIGHT(REAL, 0), WORDS(WORD, 0))

int call_frame(void* context, ms_fault* fault) {
  enum { RETURNED = 0, RETURNED_NONE = -2 };
  const Frame* frame = context;
  double result[2]; /* room for any number */
  const int status = frame->word_count <= FEW_WORDS ? CALL(FEW) : CALL(MOST);
  if (status == RETURNED || status == RETURNED_NONE) return 0;
  fault->code = status;
  fault->kernel = frame->function;
  return 1;
}

int call_with_settings(void* context, ms_fault* fault) {
  void* const* words = context;
  for (int at = 0; at < 4; at += 2) ((void (*)(uintptr_t))words[at])((uintptr_t)words[at + 1]);
  const int outcome = ((ms_kernel)words[4])(words[5], fault);
  if (outcome != 0 && !fault->kernel) fault->kernel = words[4];
  return outcome;
}
