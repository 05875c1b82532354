"""Devices after their server is restored, after a revocation, and with a copied or restored folder."""

import json
import shutil
from contextlib import closing

import pytest

from edge_sdk import Client, Predictor
from edge_sdk.device.state.enrolment import stored_enrolment
from edge_sdk.device.status import device_status
from edge_sdk.errors import InviteError, Refused
from edge_sdk.files import read_record, write_record
from edge_sdk.privacy.ledger import Ledger
from edge_server.storage import Store, contributions
from tests import toy
from tests.processes import wait_for
from tests.server import stored
from tests.server.helpers import invite, operating, renamed, status, told


def visit(folder, line=None):
    with closing(Client(line, folder, toy.examples(40), ignore_conditions=True)) as client:
        return client.run_once().status


def key(folder):
    return stored_enrolment(folder).identity.signer.public


def listed(edgefed):
    return {row["id"]: row for row in map(json.loads, edgefed("devices", "--json").splitlines())}


def entry(edgefed, folder):
    return listed(edgefed)[key(folder).hex()[:16]]


@pytest.fixture
def paused(site, edgefed):
    server = site.serve(toy.plan(2000, cohort=3, epsilon=8, participations=100))
    edgefed("pause")
    return server


def test_a_restored_server_gets_its_devices_and_revocations_back(site, edgefed, paused):
    known, known_revoked, new, new_revoked, told_so, limited = (site.folder / name for name in "abcdef")
    renamed(toy.plan(2000, cohort=3, epsilon=8, participations=100), "other").save(site.folder / "other.plan")
    edgefed("add", site.folder / "other.plan")
    edgefed("pause", "--plan", "other")
    line = edgefed("invite", "--uses", 10)
    assert [visit(folder, line) for folder in (known, known_revoked, told_so)] == ["paused"] * 3
    edgefed("backup", site.folder / "backup")

    assert [visit(folder, edgefed("invite")) for folder in (new, new_revoked)] == ["paused"] * 2
    assert visit(limited, edgefed("invite", "--plan", "other")) == "paused"
    write_record(new / "ledger", ledger := Ledger().debited("toy", 0.001))
    edgefed("release", "--plan", "toy", "--round", 0)
    assert Predictor(new).update()
    for folder in (known_revoked, new_revoked, told_so):
        edgefed("revoke", "--device", key(folder).hex())
    with pytest.raises(InviteError, match="revoked"):
        visit(told_so)
    assert visit(known) == "paused"

    paused.destroy()
    shutil.rmtree(site.state)
    edgefed("restore", site.folder / "backup")
    server = site.start("serve", "serve", "--state", site.state)
    server.wait_for_log("listening")
    with pytest.raises(InviteError, match="revoked"):
        visit(told_so)
    assert not Predictor(limited).update() and entry(edgefed, limited)["plan"] == "other"
    assert [visit(new), visit(known)] == ["paused"] * 2
    assert read_record(new / "ledger", Ledger) == ledger
    for folder in (known_revoked, new_revoked):
        with pytest.raises(InviteError, match="revoked"):
            visit(folder)
    assert status(site.state, "toy")["devices"] == 2 and key(new_revoked).hex()[:16] in server.log

    # Its release is one that the database has never heard of, and may hold what was erased.
    edgefed("rewind", "--without", key(new_revoked).hex())
    assert Predictor(new).update() and Predictor(new).model is None
    edgefed("release", "--plan", "toy", "--round", 0)
    assert Predictor(new).update() and Predictor(new).model


def test_a_revoked_device_enrols_again_with_a_new_invite_and_answers_for_its_old_key(site, edgefed, paused):
    folder, shared = site.folder / "device", invite(site.state)
    visit(folder, shared)
    former = key(folder)
    write_record(folder / "ledger", ledger := Ledger().debited("toy", 0.001))
    with closing(Store(site.state)) as store, store.database.write() as connection:
        contributions.record(connection, "toy", 1, [former])
    edgefed("revoke", "--device", former.hex())
    for line in (None, shared):
        with pytest.raises(InviteError, match=r"revoked.*with a new invite"):
            visit(folder, line)
    with pytest.raises(Refused, match="revoked"):
        Predictor(folder).update()
    assert key(folder) == former and "revoked" in device_status(folder)["activity"]

    line = invite(site.state, uses=1)
    assert [visit(folder, line), visit(folder, line), visit(folder)] == ["paused"] * 3
    assert key(folder) != former and read_record(folder / "ledger", Ledger) == ledger
    assert sorted(row["revoked"] for row in listed(edgefed).values()) == [False, True]
    assert "having come in round 1" in edgefed("rewind", "--without", key(folder).hex())


def test_a_restore_neither_parts_a_device_from_its_old_key_nor_gives_it_an_invite_back(site, edgefed, paused):
    renewed, erased, line = site.folder / "renewed", site.folder / "erased", invite(site.state, uses=1)
    visit(renewed, invite(site.state, uses=1))
    with closing(Store(site.state)) as store, store.database.write() as connection:
        contributions.record(connection, "toy", 1, [key(renewed)])
    (link := site.folder / "link").symlink_to("backup")
    edgefed("backup", link)
    for _ in range(2):
        edgefed("revoke", "--device", key(renewed).hex())
        with pytest.raises(InviteError, match="revoked"):
            visit(renewed)
        visit(renewed, invite(site.state, uses=1))
    visit(erased, line)
    edgefed("revoke", "--device", key(erased).hex())
    with pytest.raises(InviteError, match="revoked"):
        visit(erased)

    paused.destroy()
    shutil.rmtree(site.state)
    edgefed("restore", site.folder / "backup", "--keep-invites")
    site.start("serve", "serve", "--state", site.state).wait_for_log("listening")
    with pytest.raises(InviteError, match="before the server was restored"):
        visit(erased, line)
    assert visit(renewed) == "paused"
    assert "having come in round 1" in edgefed("rewind", "--without", key(renewed).hex())


def test_a_restored_folder_goes_on_with_its_ledger_raised_and_a_second_one_is_turned_away(site, edgefed, paused):
    folder, image, copy = (site.folder / name for name in ("device", "image", "copy"))
    visit(folder, invite(site.state))
    stored.copy(folder, image)
    with closing(Store(site.state)) as store:
        store.history.spend("toy", {key(folder): 7})
        cost = store.manifest().encoding.mechanism.cost
    write_record(folder / "ledger", Ledger().debited("a plan that the server has lost", 0.01))
    visit(folder)
    for _ in range(2):
        stored.copy(image, folder)
        assert [visit(folder), visit(folder)] == ["paused"] * 2
        ledger = read_record(folder / "ledger", Ledger)
        assert (ledger.uploads_for("toy"), ledger.rho) == (7, pytest.approx(7 * cost + 0.01))
    write_record(folder / "ledger", Ledger())  # As in a backup that was taken since the last start.
    assert visit(folder) == "paused" and read_record(folder / "ledger", Ledger).rho == pytest.approx(ledger.rho)
    ledger = read_record(folder / "ledger", Ledger)
    assert "copy" not in paused.log and not entry(edgefed, folder)["copied"]

    stored.copy(folder, copy)
    assert [visit(folder), visit(copy), visit(folder)] == ["paused"] * 3
    for _ in range(2):
        with pytest.raises(InviteError, match=r"a copy of another device's.*new invite"):
            visit(copy)
    assert "a copy of the folder of" in paused.log and entry(edgefed, folder)["copied"]
    assert "copy" in edgefed("devices")
    assert [visit(copy, invite(site.state)), visit(folder)] == ["paused"] * 2
    assert key(copy) != key(folder) and read_record(copy / "ledger", Ledger) == ledger


def test_rounds_go_on_beside_copies_of_a_running_device(site, threads):
    site.serve(toy.plan(cohort=3, rounds=100_000))
    outcomes = threads.start(invite(site.state))
    wait_for(lambda: told(outcomes, "contributed"))
    for number in (3, 4):
        stored.copy_running(site.folder / "thread0", site.folder / f"thread{number}")
    copies = threads.start(None, 2)
    wait_for(lambda: sum(isinstance(outcome, InviteError) for outcome in copies) == 2)
    start = status(site.state)["round"]
    wait_for(lambda: status(site.state)["round"] > start + 5)
    assert status(site.state)["totals"].get("abandoned", 0) <= 2
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    with operating(site.state) as operator:
        assert len(operator.devices()) == 3


def test_cards_of_one_image_enrol_at_their_first_start(site, edgefed, paused):
    file, folder = site.folder / "edgefed-invite", site.folder / "card"
    unit = site.start("unit", "unit", "--state", folder, "--invite-file", file)
    assert unit.wait(60) == 0 and f'"--invite-file" "{file}"' in unit.log and not folder.exists()

    def start():
        device = site.start("join", "join", "--state", folder, "--invite-file", file, "--once", "--data", site.data(0))
        return device.wait(60), device.log

    code, log = start()
    assert code == 1 and str(file) in log
    file.write_text(f"{invite(site.state, uses=1)}\r\n", encoding="utf-8-sig")
    assert start()[0] == 3 and len(listed(edgefed)) == 1
    file.unlink()
    assert start()[0] == 3
