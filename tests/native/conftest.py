import pytest
from harness import sanitized


@pytest.fixture(scope="session")
def programs():
    return sanitized.build()
