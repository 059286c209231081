"""The plugin of the user's pytest: orders the tests, and passes cases to pools of ranks."""

import gc
import os
import time
from dataclasses import replace

import pytest

from harness.configurations import IS_THOROUGH
from harness.launch import TESTS
from harness.placement import has_no_row, placement_of
from harness.pool import Pool, RankFailure

# The folders whose modules share a build, and the batch that each belongs to.
_SHARED_BUILDS = {"c_api": "c_api", "kokkos": "c_api", "native": "native"}
# These keep a core busy, and a rank that yields to one of them loses a whole time slice.
_COMPUTING = ("c_api", "kokkos", "native", "spin", "gpu_build", "pure")
_SHORT = ("cxi_model", "gpu_double")
# .ci/test-gpu sets it, in seconds since the epoch. No test begins after it.
_DEADLINE = float(os.environ.get("MPISTREAM_TEST_DEADLINE", "inf"))


class Dispatcher:
    def __init__(self):
        self._pool = None
        self._left_out = 0
        gc.set_threshold(100_000)  # or each collection walks thousands of cases, for little garbage

    @pytest.fixture
    def ctx(self):
        """The ranks have the real one."""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        # pytest would turn a case that has no row into a skipped one.
        items[:] = [item for item in items if not has_no_row(item)]
        items[:] = [
            item for item in items if IS_THOROUGH or not item.get_closest_marker("thorough")
        ]
        items.sort(key=lambda item: (_stage(item), _batch(item)))
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_batch(item)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self):
        self._left_out += time.time() > _DEADLINE
        return self._left_out > 0 or None

    def pytest_terminal_summary(self, terminalreporter):
        if self._left_out:
            terminalreporter.line(f"LEFT OUT for lack of time: {self._left_out} tests")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        placement = placement_of(pyfuncitem)
        if placement is None:
            return None
        try:
            self._pool = self._pool or _pool_for(pyfuncitem)
            self._pool.run(pyfuncitem.nodeid, placement.ranks)
        except RankFailure as failure:
            self._pool = None
            raise pytest.fail.Exception(str(failure), pytrace=False) from None
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item, nextitem):
        if self._pool and (nextitem is None or _batch(nextitem) != _batch(item)):
            pool, self._pool = self._pool, None
            pool.close()

    def pytest_sessionfinish(self):
        if self._pool:  # after Ctrl-C, or the deadline
            self._pool.close()


def _folder(item):
    return item.path.relative_to(TESTS).parts[0]


def _batch(item):
    """Names the tests that share a pool, a build or a module, and so must share a lane."""
    if placement := placement_of(item):
        return f"{placement.configuration.name}-n{placement.configuration.ranks}"
    return _SHARED_BUILDS.get(_folder(item), item.nodeid.partition("::")[0])


def _stage(item):
    """Like runs beside like. Short batches come last, so that the lanes end together."""
    if _folder(item) in _COMPUTING:
        return 0
    if placement_of(item):
        return 1
    return 3 if _folder(item) in _SHORT else 2


def _pool_for(item):
    batch, row = _batch(item), placement_of(item).configuration
    cases = [other for other in item.session.items if _batch(other) == batch]
    if _folder(item) == "conformance":  # the others count on ranks that only look on
        row = replace(row, ranks=max(placement_of(case).ranks for case in cases))
    return Pool(row, sorted({case.path for case in cases}))
