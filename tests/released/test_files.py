"""Plans and release files of earlier releases."""

import hashlib
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from edge_sdk import Plan
from edge_server.storage import Store
from tests.released.compare import assert_close, assert_holds
from tools.scripts.released_fixtures.readings import edgefed, listing, read_plan, read_release

PLANS = ["tokens.plan", "vectors.plan", "noised.plan"]


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_predicts_and_trains_as_it_did(unpack, name):
    expected = unpack("files")["plans"][name]
    found = read_plan(Path(name), expected.pop("x"), expected.pop("y"))
    assert_holds(found["weights"], expected["weights"])
    assert_close(found, expected)
    assert Plan.load(name).name in edgefed("inspect", name)


@pytest.mark.parametrize("name", PLANS)
def test_a_manifests_hash_is_that_of_its_stored_bytes(unpack, name):
    expected = unpack("files")["plans"][name]
    with zipfile.ZipFile(name) as archive:
        stored = hashlib.sha256(archive.read("manifest.fb")).digest()
    Plan.load(name).with_settings().save("again.plan")
    assert Plan.load(name).manifest.sha256 == Plan.load("again.plan").manifest.sha256 == stored
    assert stored.hex() == expected["sha256"]


def test_a_manifest_keeps_its_hash_where_todays_encoding_would_differ(unpack):
    """Padding makes sure of a difference, which a release's own plans show only once a setting has been added."""
    unpack("files")
    with zipfile.ZipFile("tokens.plan") as original, zipfile.ZipFile("padded.plan", "w") as padded:
        members = {name: original.read(name) for name in original.namelist()}
        body = members["manifest.fb"][4:] + bytes(8)
        members["manifest.fb"] = len(body).to_bytes(4, "little") + body
        for name, content in members.items():
            padded.writestr(name, content)
    edgefed("publisher", "--state", "server")
    edgefed("add", "padded.plan", "--state", "server")
    with closing(Store(Path("server"))) as store:
        assert store.manifest().sha256 == hashlib.sha256(members["manifest.fb"]).digest()


@pytest.mark.parametrize("name", PLANS)
def test_a_new_server_takes_a_plan(unpack, name):
    expected = unpack("files")["plans"][name]
    edgefed("publisher", "--state", "server")
    edgefed("add", name, "--state", "server")
    assert listing("status", Path("server"), "round", "rounds") == [
        {"round": 0, "rounds": expected["settings"]["rounds"]}
    ]


@pytest.mark.parametrize("name", ["float.release", "int8.release"])
def test_a_release_file_installs_and_predicts_as_it_did(unpack, name):
    expected = unpack("files")["releases"][name]
    found = read_release(Path(name), expected.pop("x"))
    assert_holds(found["weights"], expected["weights"])
    assert_close(found, expected)
