import contextlib

import pytest
from elsewhere import is_offline, unavailable
from local_cluster import LocalCluster


@pytest.fixture(scope="session", autouse=True)
def offline():
    if not is_offline():
        unavailable("these tests start Ray, so they run only through `make cluster-test`")


@pytest.fixture(scope="session")
def cluster():
    """With the nodes a and b."""
    with contextlib.closing(LocalCluster()) as started:
        started.add("a")
        started.add("b")
        yield started
