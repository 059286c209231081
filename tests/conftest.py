import os

import pytest
from harness import cxi_model, gpu_double
from harness.configurations import CONFIGURATIONS, REAL_GPU
from harness.dispatcher import Dispatcher
from harness.placement import MARKS, placements
from harness.pool import ADDRESS_VARIABLE, ROW_VARIABLE


def pytest_configure(config):
    for mark in MARKS:
        config.addinivalue_line("markers", mark)
    if address := os.environ.get(ADDRESS_VARIABLE):
        from harness.worker import Worker  # starts MPI

        config.pluginmanager.register(Worker(address))
    else:
        config.pluginmanager.register(Dispatcher())


def pytest_ignore_collect(collection_path):
    """The others have no use for a real GPU, and need what its machine may lack."""
    others = ("test_life[._]*", "gpu/test_machines.py", "gpu/test_kernel_cache.py", "test_costs.py")
    return any(map(collection_path.match, others if REAL_GPU else ["real_gpu"])) or None


def pytest_generate_tests(metafunc):
    if "ctx" in metafunc.fixturenames:
        places = placements(metafunc.definition, CONFIGURATIONS)
        if row := os.environ.get(ROW_VARIABLE):  # a rank collects only what it may be given
            places = [place for place in places if place.configuration.name == row]
        metafunc.parametrize("ctx", places, indirect=True, ids=str)


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"no test may be skipped: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(scope="session")
def cxi_model_build():
    return cxi_model.build()


@pytest.fixture(scope="session")
def gpu_double_build():
    return None if REAL_GPU else gpu_double.build()
