"""What differs between the kinds of stream: their arrays, and how they run the checking kernel."""

import time

import numpy as np

import mpistream as ms

TURNS, WRONG_TURNS, FIRST_WRONG_TURN, FIRST_WRONG_BYTE = range(4)


def turn(memory, before, after, tally):
    """Follows each wait. It checks every byte of a block, and loads the next set of data."""
    done = tally[TURNS]
    expected = after[done % len(after)]
    if memory.tobytes() != expected.tobytes():
        if not tally[WRONG_TURNS]:
            tally[FIRST_WRONG_TURN], tally[FIRST_WRONG_BYTE] = done, np.argmax(memory != expected)
        tally[WRONG_TURNS] += 1
    memory[:] = before[(done + 1) % len(before)]
    tally[TURNS] += 1


def _turn_in_loops(memory, before, after, tally):
    done = tally[TURNS]
    expected, following = after[done % len(after)], before[(done + 1) % len(before)]
    difference = 0
    for index in range(len(memory)):
        difference |= memory[index] ^ expected[index]
    if difference:
        if not tally[WRONG_TURNS]:
            tally[FIRST_WRONG_TURN], tally[FIRST_WRONG_BYTE] = done, -1
        tally[WRONG_TURNS] += 1
    for index in range(len(memory)):
        memory[index] = following[index]
    tally[TURNS] += 1


class Host:
    is_gpu = False
    is_compiled = False

    def queue(self):
        return ms.Queue()

    def array(self, values, comm=None):
        """A copy that the stream can use, in the memory of `comm` if there is one."""
        if comm is None:
            return values.copy()
        array = comm.empty(values.shape, values.dtype)
        array[...] = values
        return array

    def enqueue_turn(self, queue, *arguments):
        queue.enqueue_kernel(turn, *arguments)

    def enqueue_nap(self, queue, seconds):
        queue.enqueue_kernel(time.sleep, seconds)


class CompiledHost(Host):
    """A block is only bytes to the kernel, so it is compiled once for all programs."""

    is_compiled = True

    def __init__(self):
        import numba

        self._turn = numba.njit(_turn_in_loops)

    def enqueue_turn(self, queue, *arguments):
        queue.enqueue_kernel(self._turn, *arguments)


class GpuDouble:
    """The double can run a Python function as a kernel."""

    is_gpu = True
    is_compiled = False

    def __init__(self):
        import cupy
        from harness import python_kernels

        ms.select_gpu()
        self._cupy, self._launch = cupy, python_kernels.launch

    def queue(self):
        return ms.Queue(self._cupy.cuda.Stream(non_blocking=True))

    def array(self, values, comm=None):
        array = self._cupy.empty(values.shape, values.dtype)
        if comm is not None:
            array = comm.empty(values.shape, values.dtype, like=array)
        array.set(values)
        self._cupy.cuda.get_current_stream().synchronize()
        return array

    def enqueue_turn(self, queue, memory, *rest):
        queue.enqueue_kernel(self._launch, lambda view: turn(view, *rest), memory)

    def enqueue_nap(self, queue, seconds):
        queue.enqueue_kernel(self._launch, lambda: time.sleep(seconds))
