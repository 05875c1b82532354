"""Where the S3 client sends its requests, with which key, and how often."""

import os

import pytest

from edge_sdk.errors import StateError
from edge_sdk.files import write_record
from edge_server.errors import StorageError
from edge_server.storage import Services, Store
from edge_server.storage.bucket import Bucket
from tests import toy
from tests.server.mock_s3 import BUCKET, mock_s3
from tests.server.services import postgresql

IRELAND, VIRGINIA = "s3.eu-west-1.amazonaws.com", "s3.us-east-1.amazonaws.com"


@pytest.fixture
def s3(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with mock_s3() as s3:
        yield s3


def url(host, query=""):
    return f"http://key:hidden@{host}/{BUCKET}/fleet{query}"


def set_environment(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


def use(bucket):
    bucket.prepare()
    bucket.write("shelf/name", b"content")
    assert (bucket.read("shelf/name"), bucket.names("shelf")) == (b"content", ["name"])
    bucket.delete("shelf/name")


@pytest.mark.parametrize(
    ("host", "region"),
    [
        (IRELAND, "eu-west-1"),
        ("s3.dualstack.ap-southeast-2.amazonaws.com", "ap-southeast-2"),
        ("s3-fips.us-gov-east-1.amazonaws.com", "us-gov-east-1"),
        ("s3-fips-us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("bucket.vpce-1a2b3c4d-5e6f.s3.eu-central-1.vpce.amazonaws.com", "eu-central-1"),
        ("store.invalid", "us-east-1"),
    ],
)
def test_the_host_is_called_as_it_is_named_and_gives_the_region(s3, host, region):
    use(Bucket(url(host)))
    assert (s3.hosts, s3.signed_regions, s3.region) == ({host}, {region}, region)


@pytest.mark.parametrize(
    ("address", "environment", "host"),
    [
        (url("S3.EU-West-1.amazonaws.com:80"), {}, IRELAND),
        (url("s3-eu-west-1.amazonaws.com"), {}, IRELAND),
        (url(IRELAND), {"AWS_REGION": "eu-west-1"}, IRELAND),
        (url(IRELAND, "?region=eu-west-1"), {"AWS_REGION": "us-west-2"}, IRELAND),
        (url("s3.amazonaws.com", "?region=eu-west-1"), {}, IRELAND),
        (url("s3.amazonaws.com"), {"AWS_REGION": "eu-west-1", "AWS_DEFAULT_REGION": "us-west-2"}, IRELAND),
        (url("s3.amazonaws.com"), {"AWS_REGION": "", "AWS_DEFAULT_REGION": "eu-west-1"}, IRELAND),
        (url("store.invalid"), {"AWS_REGION": "eu-west-1"}, "store.invalid"),
    ],
)
def test_each_way_to_name_a_region(s3, monkeypatch, address, environment, host):
    set_environment(monkeypatch, environment)
    use(Bucket(address))
    assert (s3.hosts, s3.signed_regions, s3.region) == ({host}, {"eu-west-1"}, "eu-west-1")


@pytest.mark.parametrize(
    ("address", "environment", "cause"),
    [
        (url(IRELAND, "?region=us-east-1"), {}, f"{IRELAND} and ?region=us-east-1 name different regions"),
        (url(IRELAND), {"AWS_REGION": "us-west-2"}, f"{IRELAND} and AWS_REGION=us-west-2"),
        (url(IRELAND), {"AWS_DEFAULT_REGION": "us-west-2"}, f"{IRELAND} and AWS_DEFAULT_REGION=us-west-2"),
        (url("store.invalid", "?region=a&region=b"), {}, "?region=a and ?region=b"),
        (url("s3-accesspoint.eu-west-1.amazonaws.com").replace("http", "https"), {}, "so it was not sent"),
        (url(f"{IRELAND}:8080"), {}, "so it was not sent"),
    ],
)
def test_a_contradiction_is_refused_before_anything_is_sent(s3, monkeypatch, address, environment, cause):
    set_environment(monkeypatch, environment)
    with pytest.raises(StateError) as caught:
        Bucket(address).prepare()
    assert cause in str(caught.value) and "hidden" not in str(caught.value)
    assert not s3.hosts


@pytest.mark.parametrize(("credentials", "token"), [("", "session"), ("another:secret@", None)])
def test_a_session_token_goes_with_its_own_key_only(s3, monkeypatch, credentials, token):
    environment = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "session"}
    set_environment(monkeypatch, environment)
    use(Bucket(f"http://{credentials}{IRELAND}/{BUCKET}"))
    assert s3.tokens == {token}


def test_passing_faults_are_outlasted(s3):
    bucket = Bucket(url(IRELAND))
    bucket.prepare()
    s3.faults = [503, "drop"]
    bucket.write("shelf/name", b"content")
    s3.faults = ["cut", 500]
    assert (bucket.read("shelf/name"), s3.faults) == (b"content", [])


@pytest.mark.parametrize(("status", "requests"), [(503, 4), (403, 1), (307, 1)])
def test_a_lasting_fault_is_named_and_no_redirect_is_followed(s3, status, requests):
    s3.faults = [status] * 10
    with pytest.raises(StorageError, match=f"cannot write shelf/name .*{status}"):
        Bucket(url(IRELAND)).write("shelf/name", b"content")
    assert (s3.requests, s3.hosts) == (requests, {IRELAND})


def test_a_folder_whose_blobs_went_to_another_region_is_told_the_way_on(s3, tmp_path):
    """0.1.0 remembered a European address, and made its bucket in us-east-1."""
    with postgresql() as new_database:
        database, plan = new_database(), toy.plan()
        store = Store(tmp_path, create=True, services=Services(database, url(VIRGINIA)))
        store.publish(plan)
        store.close()
        write_record(tmp_path / "services", Services(database, url(IRELAND)))
        stored = dict(s3.objects)
        s3.hosts.clear()

        for serving in (True, False):
            with pytest.raises(StorageError, match=r"is in us-east-1, not eu-west-1.*\?region=us-east-1"):
                Store(tmp_path, create=serving)
        assert (s3.hosts, s3.region, s3.objects) == ({IRELAND}, "us-east-1", stored)

        Store(tmp_path, create=True, services=Services(database, url(VIRGINIA, "?region=us-east-1"))).close()
        store = Store(tmp_path)
        assert store.plans.load(plan.name).to_bytes() == plan.to_bytes()
        assert store.checkpoint().round == 0
        store.close()
