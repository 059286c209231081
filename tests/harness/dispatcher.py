"""The plugin of the user's pytest: passes each conformance case to a pool of ranks."""

import pytest

from harness.placement import has_no_row, placement_of
from harness.pool import Pool, RankFailure


class Dispatcher:
    def __init__(self):
        self._pool = None

    @pytest.fixture
    def ctx(self):
        """The ranks have the real one."""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        # pytest would turn a case that has no row into a skipped one.
        items[:] = [item for item in items if not has_no_row(item)]
        items.sort(key=_pool_name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        placement = placement_of(pyfuncitem)
        if placement is None:
            return None
        try:
            self._pool = self._pool or Pool(placement.configuration)
            self._pool.run(pyfuncitem.nodeid, placement.ranks)
        except RankFailure as failure:
            self._pool = None
            raise pytest.fail.Exception(str(failure), pytrace=False) from None
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item, nextitem):
        if self._pool and (nextitem is None or _pool_name(nextitem) != _pool_name(item)):
            pool, self._pool = self._pool, None
            pool.close()

    def pytest_sessionfinish(self):
        if self._pool:  # after Ctrl-C
            self._pool.close()


def _pool_name(item):
    placement = placement_of(item)
    return (placement.configuration.name, placement.configuration.ranks) if placement else ()
