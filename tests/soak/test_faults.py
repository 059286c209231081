"""One fault of each kind. `make soak` injects 200."""

from concurrent.futures import ThreadPoolExecutor

from soak.faults import Fault

FAULTS = [
    Fault("cut", "stream", "mpich-proxy", 2, 1),
    Fault("stop", "match", "mpich-shm", 2, 2),
    Fault("stop", "stream", "openmpi-proxy", 2, 3),
    Fault("kill", "stream", "mpich-shm", 3, 4),
    Fault("kill", "stream", "mpich-proxy", 2, 8),
    Fault("kill", "free", "mpich-shm", 2, 6),
    Fault("pause", "stream", "mpich-sockets", 2, 7),
    Fault("nic", "stream", "mpich-cxi", 2, 110),
]


def test_a_fault_leaves_no_hang_no_wrong_data_and_nothing_behind(cxi_model_build):
    with ThreadPoolExecutor(3) as threads:  # they mostly wait
        delays = [delay for delay in threads.map(Fault.run, FAULTS) if delay is not None]
    assert delays
    assert max(delays) < 10  # the time-out is 30 s; `make soak` holds them to 2 s
