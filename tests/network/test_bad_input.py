"""Each mistake raises on every rank, with the cause and the remedy."""

import re
import subprocess

import pytest
from harness.configurations import IDLE_NIC
from harness.launch import ROOT, run, run_function

import mpistream as ms

pytestmark = pytest.mark.rows(IDLE_NIC)


@pytest.mark.parametrize("lacking", [{0, 1}, {1}], ids=["all", "one"])
def test_a_missing_provider(ctx, nic, lacking):
    with pytest.raises(ms.TransportError, match=r"no cxi provider.*Slingshot.*use the proxy"):
        nic.comm(CXI_MODEL_NICS=int(ctx.rank not in lacking))


@pytest.mark.parametrize("name", ["pigeon", "tcp"])
def test_a_provider_that_cannot_serve(ctx, nic, name):
    with pytest.raises(ms.TransportError, match=rf"'{name}'.*MPISTREAM_PROVIDER to cxi or sockets"):
        nic.comm(MPISTREAM_PROVIDER=name)


def test_auto_never_takes_sockets(ctx, nic):
    comm = nic.comm("auto", CXI_MODEL_NICS=0, MPISTREAM_PROVIDER="sockets")
    halo = (grid := ms.Grid(comm, 4)).halo_init(grid.zeros())
    ms.match(halo)
    assert halo.transport == "proxy"
    assert "no Slingshot" in halo.explain()


def test_shm_between_nodes(ctx, nic):
    with pytest.raises(ms.TransportError, match=r"shm.*different nodes.*transport='auto'"):
        nic.comm("shm")


@pytest.mark.parametrize("other", ["proxy", "auto"])
def test_ranks_that_disagree_on_the_transport(ctx, nic, other):
    with pytest.raises(ms.MatchError, match=rf"rank 0 .*'ofi'.*rank 1 .*'{other}'"):
        nic.comm(["ofi", other][ctx.rank])


def test_ranks_that_disagree_on_the_provider(ctx, nic):
    with pytest.raises(ms.MatchError, match=r"rank 0 .*cxi.*rank 1 .*sockets"):
        nic.comm(MPISTREAM_PROVIDER=["cxi", "sockets"][ctx.rank])


def refuse(transports, pattern):
    for transport in transports:
        with pytest.raises(ms.TransportError, match=pattern):
            ms.Comm(transport=transport, ranks_per_node=1)


def test_too_low_a_thread_level():
    pattern = "MPI_THREAD_MULTIPLE.*thread_level"
    environment = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
    run_function(refuse, ["proxy", "auto"], pattern, ranks=2, environment=environment).output()


def test_a_provider_that_fi_provider_leaves_out():
    environment = {"MPISTREAM_PROVIDER": "sockets", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    pattern = "FI_PROVIDER=tcp leaves it out, so add it"
    run_function(refuse, ["ofi"], pattern, ranks=2, environment=environment).output()


def test_a_library_that_cannot_be_loaded(tmp_path):
    # Both MPIs are linked to it, so only a request by name can be made to fail.
    (tmp_path / "hide.c").write_text("""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        void* dlopen(const char* name, int flags) {
          void* (*real)(const char*, int) = dlsym(RTLD_NEXT, "dlopen");
          return real(name && !strcmp(name, "libfabric.so.1") ? "absent.so" : name, flags);
        }
    """)
    compiler = ["cc", "-O2", "-shared", "-fPIC", "hide.c", "-o", "hide.so"]
    subprocess.run(compiler, cwd=tmp_path, timeout=60, check=True)
    options = {"ranks": 2, "environment": {"LD_PRELOAD": str(tmp_path / "hide.so")}}
    pattern = "cannot load libfabric.*LD_LIBRARY_PATH"
    run_function(refuse, ["ofi"], pattern, **options).output()
    assert re.search(pattern, run("mpistream", "info", **options).output())


def test_a_build_without_the_headers_gives_the_remedy(tmp_path):
    """Links the stand-in alone, as a whole second build takes a minute."""
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "transport/ofi/ofi.hpp"
        int main() {
          const ms::FabricOptions options{};
          try { ms::libfabric_version(); } catch (ms::Error& e) { puts(e.what()); }
          try { ms::choose_nic(options); } catch (ms::Error& e) { puts(e.what()); }
          try { ms::make_ofi_transport(options); } catch (ms::Error& e) { puts(e.what()); }
        }
    """)
    native = ROOT / "native"
    compiler = ["c++", "-std=c++20", f"-I{native}", f"-I{native}/include", "-MD", "-MF", "used"]
    sources = ["main.cpp", native / "transport/ofi/absent.cpp"]
    subprocess.run([*compiler, *sources], cwd=tmp_path, timeout=120, check=True)
    assert "rdma/" not in (tmp_path / "used").read_text()
    lines = subprocess.check_output([tmp_path / "a.out"], text=True, timeout=10).splitlines()
    assert len(lines) == 3
    assert all(re.search("without libfabric's headers.*libfabric-dev", line) for line in lines)
