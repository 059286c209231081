/* Calls a compiled Numba function with plain arguments, with no trampoline to compile for it.
 *
 * Numba passes a pointer for the result, one for an exception, and then every field of every
 * argument. On x86-64 and Arm the first eight floats go in registers, and all else goes in order as
 * words. So one prototype, with words and floats to spare, suits any such function. */
#ifndef MPISTREAM_NUMBA_FRAMES_H
#define MPISTREAM_NUMBA_FRAMES_H

#include <Python.h>

#include "mpistream_core.h"

enum { MOST_WORDS = 128, MOST_REALS = 8, MOST_KEY_BYTES = 2048 };

typedef struct {
  void* function;
  int word_count, real_count;
  double reals[MOST_REALS];
  int64_t words[MOST_WORDS];
} Frame;

/* Calls with equal keys have the same types, shapes and counted integers. */
typedef struct {
  size_t size;
  char bytes[MOST_KEY_BYTES];
} Key;

/* Gives the types whose instances are read as buffers: NumPy's arrays and scalars. */
void set_numpy_types(PyObject* array, PyObject* scalar);

/* Returns the frame's size, or 0 if some argument is not plain. It sets no exception. `counted`
 * has a bit for each argument whose value belongs in the key. */
size_t fill_frame(Frame* frame, Key* key, PyObject* const* args, Py_ssize_t count,
                  uint64_t counted);

int call_frame(void* frame, ms_fault* fault);

/* Its context is six words: two pairs of a setter and its value, and then a kernel and a context.
 */
int call_with_settings(void* words, ms_fault* fault);

#endif
