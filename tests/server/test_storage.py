"""The same tests on SQLite with a folder, and on PostgreSQL with an S3-compatible server."""

import dataclasses
import hashlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from edge_sdk.errors import InviteError, StateError
from edge_sdk.privacy.terms import Terms
from edge_server.admin.operator import Operator
from edge_server.errors import Fenced, StorageError
from edge_server.rounds import Checkpoint, Result, RoundReport
from edge_server.storage import Services, Store, history
from edge_server.storage.blobs import PARTS
from edge_server.storage.checkpoint_format import shelf
from edge_server.storage.fleet import Device, short_id
from edge_server.storage.plans import lock
from edge_server.storage.tables import metadata
from tests.parties import bare_plan
from tests.processes import run, wait_for
from tests.server.helpers import renamed
from tests.server.services import free_ports
from tests.server.stored import to_first_revision

PLAN = bare_plan(rounds=200)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    services = request.getfixturevalue("new_services")() if request.param == "postgresql" else None
    with closing(Store(tmp_path / "state", create=True, services=services)) as store:
        store.publish(PLAN)
        yield store


def result(number):
    memory = {"velocity": np.full(100, -number, np.float32), "steps": np.array(number)}
    checkpoint = Checkpoint(number, np.full(100, number, np.float32), {}, 1 / number, 2.0, memory)
    report = RoundReport(number, None, 0.0, 1.0, 5, 4, 3, {"late": 1}, upload_bytes=10**9, accuracy=number / 100)
    return Result(report, checkpoint, frozenset())


def commit(store, lease, number, attempt=None):
    store.history.commit(lease, attempt or os.urandom(16), result(number), PLAN.settings.rounds.rounds)


def own(store, seconds=600):
    return store.plans.acquire("bare", "here", seconds)


def at_once(count, job):
    """What each of several simultaneous calls returns or raises."""
    start = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(lambda n: (start.wait(), job(n))[1], n) for n in range(count)]
    return [future.exception() or future.result() for future in futures]


@pytest.mark.parametrize("upgraded", [False, True])
def test_the_migrations_make_the_tables_that_the_code_uses(store, upgraded):
    if upgraded:
        to_first_revision(store.folder)
        Store(store.folder).close()
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_later_versions_state_is_refused(store):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(StateError, match="version 99: upgrade edgefed"):
        Store(store.folder)


def test_a_commit_survives_reopening_with_its_optimiser_state(store):
    lease = own(store)
    commit(store, lease, 1)
    commit(store, lease, 2)
    with closing(Store(store.folder)) as reopened:
        np.testing.assert_equal(vars(reopened.checkpoint()), vars(result(2).checkpoint))
        assert reopened.plans.load("bare") == PLAN
        assert reopened.plans.head().totals == {"committed": 2, "uploaded": 6 * 10**9, "dropped: late": 2}
        assert reopened.history.evaluations("bare")[1]["accuracy"] == 0.02, "round 2 evaluates checkpoint 1"
        assert reopened.history.evaluations("bare")[2] is None


def test_a_round_is_applied_once_however_it_is_repeated(store):
    lease = own(store)
    commit(store, lease, 1, b"attempt")
    commit(store, lease, 1, b"attempt")
    for number in (1, 3):
        with pytest.raises(StateError, match="does not follow round 1"):
            commit(store, lease, number)
    assert at_once(4, lambda _: commit(store, lease, 2)).count(None) == 1
    assert [report["round"] for report in store.history.latest("bare", 9)] == [2, 1]


def test_a_commit_that_fails_halfway_changes_nothing_and_can_be_repeated(store, monkeypatch):
    lease = own(store)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(history, "delete", lambda _: Broken())
        commit(store, lease, 1, b"attempt")
    assert (store.checkpoint().round, store.plans.head().totals, store.history.latest("bare", 9)) == (0, {}, [])
    commit(store, lease, 1, b"attempt")
    assert store.checkpoint().round == 1


class Broken:
    def where(self, _):
        return text("SELECT * FROM nowhere")


def test_one_of_many_gets_the_lease_and_an_earlier_owner_is_fenced(store):
    [old] = filter(None, at_once(4, lambda _: own(store)))
    store.plans.renew(old, 0.05)
    new = wait_for(lambda: own(store))
    for late in (lambda: commit(store, old, 1), lambda: store.plans.renew(old, 9), lambda: store.history.sweep(old)):
        with pytest.raises(Fenced):
            late()
    assert store.checkpoint().round == 0
    store.history.sweep(new)
    assert len(store.blobs.names(shelf("bare"))) == 2, "what the old owner wrote stays until its round is committed"
    commit(store, new, 1)
    assert len(store.blobs.names(shelf("bare"))) == 2
    assert store.checkpoint().round == 1


def test_pruning_keeps_the_last_five_the_milestones_and_the_released(store):
    lease = own(store)
    store.publish(renamed(PLAN, "twin"))
    for number in range(1, 28):
        commit(store, lease, number)
        if number == 3:
            Operator(store).release("bare")
    kept = [3, 20, 23, 24, 25, 26, 27]
    assert list(store.history.evaluations("bare")) == kept
    assert [store.checkpoint("bare", number).shared[0] for number in kept] == kept
    assert len(store.blobs.names(shelf("bare"))) == len(kept)
    assert store.checkpoint("twin").round == 0


def test_simultaneous_releases_get_different_numbers(store):
    made = at_once(4, lambda _: Operator(store).release(round=0))
    assert sorted(release["sequence"] for release in made) == [1, 2, 3, 4]
    assert store.releases.newest("bare").sequence == 4


def test_simultaneous_enrolments_keep_to_the_use_limit(store):
    [token] = store.fleet.new_invites(Terms.of(PLAN.settings), 600, uses=3)
    answers = at_once(8, lambda n: store.fleet.enrol(token, bytes([n]) * 32, bytes([n]) * 32))
    assert sum(isinstance(answer, Device) for answer in answers) == 3 == store.plans.head().devices
    assert sum(isinstance(answer, InviteError) for answer in answers) == 5
    listed = store.fleet.devices("bare", None, 2)
    listed += store.fleet.devices("bare", short_id(listed[-1].identity), 2)
    assert len({device.identity for device in listed}) == len(listed) == 3
    store.fleet.revoke_device(short_id(listed[0].identity))
    assert store.fleet.revoked() == {listed[0].identity}


def test_privacy_spend_only_rises_and_then_pins_the_noise(store):
    noised = renamed(bare_plan(epsilon=4), "noised")
    store.publish(noised)
    store.fleet.enrol(store.fleet.new_invites(Terms.of(noised.settings), 600)[0], b"device", b"access")
    store.history.spend("noised", {b"device": 3})
    store.history.spend("noised", {b"device": 2})
    assert store.history.participations("noised") == {b"device": 3}
    assert store.plans.head("noised").most_participations == 3
    for epsilon in (8, 2):
        with pytest.raises(StateError, match="epsilon cannot change"):
            store.publish(noised.with_settings(epsilon=epsilon))


def test_a_blob_is_checked_against_its_name(store):
    content = os.urandom(3 << 20)
    sha256 = store.blobs.put(PARTS, content)
    assert store.blobs.get(PARTS, sha256) == content
    store.blobs._place.write(f"{PARTS}/{sha256.hex()}", content[:-1])
    for name, cause in ((sha256, "damaged"), (hashlib.sha256().digest()[::-1], "cannot read")):
        with pytest.raises(StorageError, match=cause):
            store.blobs.get(PARTS, name)


def test_replicas_that_start_together_share_one_set_of_keys(new_services, tmp_path):
    services = new_services()
    stores = at_once(3, lambda n: Store(tmp_path / str(n), create=True, services=services))
    assert len({(store.keys.pin, store.keys.seed) for store in stores}) == 1
    assert set(at_once(3, lambda n: stores[n].publish(PLAN).before)) == {None, PLAN.settings}
    Store(tmp_path / "stranger", create=True, services=new_services())
    with pytest.raises(StateError, match="keys of another server"):
        Store(tmp_path / "stranger", create=True, services=services)


def test_a_replica_that_freezes_inside_a_transaction_blocks_no_takeover(new_services, tmp_path):
    with closing(Store(tmp_path, create=True, services=new_services())) as store:
        store.publish(PLAN)
        with pytest.raises(StorageError), store.database.write() as frozen:
            lock(frozen, "bare")
            assert own(store)


def test_wrong_urls_get_one_line_without_their_secrets(new_services, tmp_path, monkeypatch):
    good, [closed] = new_services(), free_ports(1)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    for change, cause in [
        ({"database": "mysql://user:hidden@127.0.0.1/x"}, "must look like postgresql://"),
        ({"database": f"postgresql://user:hidden@127.0.0.1:{closed}/x"}, "Connection refused"),
        ({"blobs": "s3://hidden"}, "must look like https://"),
        ({"blobs": f"http://127.0.0.1:{closed}/bucket"}, "needs a key"),
        ({"blobs": f"http://key:hidden@127.0.0.1:{closed}/bucket"}, "Connection refused"),
        ({"blobs": f"http://key:hidden@{good.blobs.partition('@')[2]}"}, "AccessDenied"),
    ]:
        with pytest.raises(StateError, match=cause) as caught:
            Store(tmp_path, create=True, services=dataclasses.replace(good, **change))
        assert "hidden" not in str(caught.value)
    assert repr(Services("hidden", "hidden")) == "Services()"


def test_the_s3_client_calls_its_own_address_and_no_other(new_services):
    """The hook stops any other call before it is made. The key comes from the environment, as a provider's would."""
    key, secret, place = new_services().blobs.removeprefix("http://").replace(":", "@", 1).split("@")
    host, port = place.partition("/")[0].split(":")
    script = f"""if True:
        import os, sys
        calls = []
        def watch(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo"):
                calls.append(tuple(arguments[1] if event == "socket.connect" else arguments[:2]))
                if calls[-1] != ({host!r}, {port}):
                    os._exit(9)
        sys.addaudithook(watch)
        from edge_server.storage.bucket import Bucket
        bucket = Bucket("http://{place}")
        bucket.prepare()
        bucket.write("shelf/name", b"content")
        print(bucket.read("shelf/name"), bucket.names("shelf"), bool(calls))
    """
    with_key = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    assert run("-c", script, program=[sys.executable], env=with_key).stdout == "b'content' ['name'] True\n"
    without = run("-c", script, program=[sys.executable], env={})
    assert (without.returncode, "needs a key" in without.stderr) == (1, True)
