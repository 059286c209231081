"""Three network namespaces that model two hosts and a switch with rate-limited ports.

The namespaces have no names. Each lasts only as long as a process that reads a pipe from this one,
so nothing is left behind however this one ends.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import mpistream as ms

DEVICE = "wire"
_PORTS = ("left", "right")
_PACKAGES = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "tc": "iproute2"}
_SUBNET = "192.0.2"  # This subnet is reserved for documentation.
_QUEUE_SECONDS = 0.0105  # This is 256 KiB at 200 Mbit/s.


def _tool(name: str) -> str:
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    if path := shutil.which(name, path=search):
        return path
    raise ms.UsageError(f"this benchmark needs `{name}`; install the package {_PACKAGES[name]}")


@dataclass(frozen=True)
class Namespace:
    holder: int

    @property
    def entry(self) -> list[str]:
        """The prefix that runs a command inside this namespace."""
        return [_tool("nsenter"), "--target", str(self.holder), "--net"]

    def run(self, line: str) -> str:
        tool, *words = line.split()
        outcome = subprocess.run(
            [*self.entry, _tool(tool), *words], capture_output=True, text=True, check=False
        )
        if outcome.returncode != 0:
            raise ms.Error(f"`{line}` failed in a namespace: {outcome.stderr.strip()}")
        return outcome.stdout


@contextmanager
def _namespace() -> Iterator[Namespace]:
    pipe = subprocess.PIPE
    command = [_tool("unshare"), "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as holder:
        assert holder.stdout is not None
        if not holder.stdout.readline():
            raise ms.UsageError(
                "this benchmark makes network namespaces, and lacks the privilege "
                f"({holder.communicate()[1].strip()}); "
                "run it as root, or under `unshare --map-root-user`"
            )
        yield Namespace(holder.pid)


@dataclass(frozen=True)
class Counts:
    bytes: int
    drops: int


@dataclass(frozen=True)
class Bottleneck:
    hosts: tuple[Namespace, Namespace]
    switch: Namespace

    def counts(self) -> Counts:
        """Returns the totals so far, over both directions."""
        queues = json.loads(self.switch.run("tc -json -statistics qdisc show"))
        shaped = [queue for queue in queues if queue["kind"] == "tbf"]
        return Counts(*(sum(queue[key] for queue in shaped) for key in ("bytes", "drops")))


def _plug_in(host: Namespace, number: int, switch: Namespace, megabits: int, tcp: str) -> None:
    port, queue = _PORTS[number], int(megabits * 1e6 / 8 * _QUEUE_SECONDS)
    switch.run(f"ip link add {port} type veth peer name {DEVICE} netns {host.holder}")
    switch.run(f"ip link set {port} master crossbar up")
    switch.run(
        f"tc qdisc add dev {port} root tbf rate {megabits}mbit burst {queue // 8} limit {queue}"
    )
    host.run("ip link set lo up")
    host.run(f"ip address add {_SUBNET}.{number + 1}/24 dev {DEVICE} noprefixroute")
    host.run(f"ip link set {DEVICE} up")
    try:  # The route names the TCP, as the machine restricts what a namespace's default may be.
        host.run(f"ip route add {_SUBNET}.0/24 dev {DEVICE} congctl {tcp}")
    except ms.Error as error:
        raise ms.UsageError(f"this kernel has no TCP called {tcp!r}: {error}") from None


@contextmanager
def bottleneck(megabits: int, tcp: str) -> Iterator[Bottleneck]:
    """The queues are in the switch: in a host, TCP would see them and hold back."""
    with ExitStack() as stack:
        switch, *hosts = (stack.enter_context(_namespace()) for _ in range(3))
        switch.run("ip link add crossbar up type bridge")
        for number, host in enumerate(hosts):
            _plug_in(host, number, switch, megabits, tcp)
        deadline = time.monotonic() + 10
        # libfabric ignores a link that is not up yet.
        while not all("state UP" in host.run(f"ip link show {DEVICE}") for host in hosts):
            if time.monotonic() > deadline:
                raise ms.Timeout("the links between the namespaces did not come up")
        yield Bottleneck((hosts[0], hosts[1]), switch)
