"""`make gpu-costs`: what one `enqueue` costs between GPUs of a node, counted on the double."""

import itertools
import json
import sys
import time

import numpy as np
from gpu_double.scenarios import driver

import mpistream as ms
from harness import gpu_double, references
from harness.launch import run_function

_REPORTED = ("launches", "serial_fences", "host_reads")
_COUNTED = ("serial_fences", "host_reads", "peer_reads", "cached_polls", "most_blocks")


class DeviceArray:
    """Lighter than CuPy, which 27 ranks would each have to import."""

    def __init__(self, values):
        self._shape, self._dtype = values.shape, values.dtype
        self._address = driver.create("cuMemAlloc_v2", values.nbytes)
        self.__cuda_array_interface__ = values.__array_interface__ | {
            "data": (self._address, False)
        }
        self.write(values)

    def write(self, values):
        driver.call("cuMemcpy", self._address, values.ctypes.data, values.nbytes)

    def read(self):
        values = np.empty(self._shape, self._dtype)
        driver.call("cuMemcpy", values.ctypes.data, self._address, values.nbytes)
        return values


class Meter:
    """Counts on all ranks at once."""

    _periods = itertools.count(1)

    def __init__(self, comm, queue):
        self._mpi, self._queue = comm.mpi, queue

    def barrier(self):
        request = self._mpi.Ibarrier()
        while not request.Test():
            time.sleep(0.001)

    def _begin(self):
        gpu_double.count_costs(self._mpi.bcast(next(self._periods)))
        self.barrier()

    def _enqueue(self, requests):
        before = gpu_double.statistics("kernel_launches")
        self._queue.enqueue(*requests)
        self._queue.synchronize()
        costs = gpu_double.statistics("kernel_launches", *_COUNTED)
        return {"launches": costs.pop("kernel_launches") - before["kernel_launches"]} | costs

    def together(self, *requests):
        """Here peers may be late, so a rank may read the host's abort word as it waits."""
        self._begin()
        return self._enqueue(requests)

    def as_last(self, rank, *requests):
        """The others have started by the time that this rank does. They get None."""
        self._begin()
        is_last = self._mpi.rank == rank
        if not is_last:
            self._queue.enqueue_start(*requests)
            self._queue.synchronize()
        self.barrier()
        costs = self._enqueue(requests) if is_last else None
        self.barrier()
        if not is_last:
            self._queue.enqueue_wait()
            self._queue.synchronize()
        self.barrier()
        return costs


def halo(comm):
    """Blocks of 16 x 16 x 16 float32, so a face is 1 KiB."""
    grid = ms.Grid(comm, (48, 48, 48))
    cells = references.sources(grid.shape, grid.ghost, grid.periodic, grid.owned).astype("f4")
    field = DeviceArray(cells)

    def rewrite(step):
        field.write(np.pad(cells[grid.block] + step, 1))
        return cells + step

    return grid.halo_init(field), field, rewrite


def allreduce(comm):
    values = np.arange(256, dtype="f4")
    send, recv = DeviceArray(values), DeviceArray(values)

    def rewrite(step):
        send.write(values + step + comm.rank)
        return comm.size * (values + step) + sum(range(comm.size))

    return comm.allreduce_init(send, recv), recv, rewrite


def count(name):
    """Prints the worst of each cost, over all ranks."""
    ms.select_gpu()
    with ms.Comm() as comm, ms.Queue(driver.new_stream()) as queue:
        request, result, rewrite = globals()[name](comm)
        ms.match(request)
        meter, counts = Meter(comm, queue), []
        meter.together(request)  # the first start also uploads the request
        for step, last in enumerate([None, 0, comm.size // 2, comm.size - 1], 1):
            expected = rewrite(step)
            if last is None:
                counts.append(meter.together(request) | {"host_reads": 0})
            elif costs := meter.as_last(last, request):
                counts.append(costs)
            np.testing.assert_array_equal(result.read(), expected)
        counts = comm.mpi.reduce(counts)
        if comm.rank == 0:
            print(json.dumps({cost: max(one[cost] for one in counts) for cost in _REPORTED}))


def measure():
    gpu_double.build()
    costs = {}
    for name, ranks in (("halo", 27), ("allreduce", 4)):
        print(f"{name}, on {ranks} GPUs of the double", file=sys.stderr, flush=True)
        # Blocks are as large as on a real GPU, and ranks take long turns on few cores.
        settings = {"DEVICES": ranks, "BARRIER_THREADS": 512, "PATIENCE_MS": 60_000}
        environment = gpu_double.environment("cuda", **settings)
        outcome = run_function(count, name, ranks=ranks, environment=environment, timeout=600)
        costs[name] = json.loads(outcome.output())
    return costs


if __name__ == "__main__":
    print(json.dumps(measure()))
