"""A latency-bandwidth model of a machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """In seconds and bytes a second. Links carry their bandwidth in both directions at once."""

    intra_latency: float  # of a message within a node
    intra_bandwidth: float  # of one rank, to all the others of its node together
    inter_latency: float
    inter_bandwidth: float  # of one NIC. A rank uses only one
    nics_per_node: int
    message_gap: float  # what each further message of a round adds to its latency
    copy_rate: float
    reduce_rate: float  # in bytes of the result


# Round figures for a server on a 200 Gbit/s network, and for a node of GPUs on Slingshot.
HOST = Machine(
    intra_latency=0.4e-6,
    intra_bandwidth=10e9,
    inter_latency=4e-6,
    inter_bandwidth=22e9,
    nics_per_node=1,
    message_gap=0.1e-6,
    copy_rate=15e9,
    reduce_rate=12e9,
)
GPU = Machine(
    intra_latency=4e-6,
    intra_bandwidth=150e9,
    inter_latency=9e-6,
    inter_bandwidth=22e9,
    nics_per_node=4,
    message_gap=0.3e-6,
    copy_rate=700e9,
    reduce_rate=450e9,
)
