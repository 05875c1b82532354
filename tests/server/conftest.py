import pytest

from tests.server.helpers import Threads


@pytest.fixture
def threads(site):
    threads = Threads(site.folder)
    yield threads
    threads.stop()
