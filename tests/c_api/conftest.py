import pytest
from harness.c_api import installed
from harness.launch import MPIS


@pytest.fixture(params=MPIS)
def library(request):
    return installed(request.param)
