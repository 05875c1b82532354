import pytest

from edge_server.storage import Services
from tests.server.helpers import Threads
from tests.server.services import postgresql, seaweedfs


@pytest.fixture
def threads(site):
    threads = Threads(site.folder)
    yield threads
    threads.stop()


@pytest.fixture(scope="package")
def new_services():
    with postgresql() as new_database, seaweedfs() as new_bucket:
        yield lambda: Services(new_database(), new_bucket())
