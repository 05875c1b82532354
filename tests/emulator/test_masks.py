"""Skipping the masks changes nothing, and with them the server sees nothing but sums."""

from collections import Counter

import numpy as np
import pytest

from edge_sdk.secure_sum.pairwise.graph import Graph
from edge_sdk.wire.codec import encode
from edge_tools.emulator.backlog import Backlog
from tests.emulator.helpers import ROUGH, assert_same, personal_plan, population, run

SHUFFLERS = {"aggregation": "fragments", "shufflers": ["one", "two"]}


def both(*arguments, **keywords):
    """Every attempt's report, abandoned ones too, after checking that they do not depend on the masks."""
    attempts = [], []
    assert_same(
        *(
            run(*arguments, masked=masked, observe=lambda seen, to=to: to.append(seen.result.report), **keywords)
            for masked, to in zip((True, False), attempts, strict=True)
        )
    )
    assert attempts[0] == attempts[1]
    return attempts[0]


def test_weights_are_identical_with_dropouts_in_every_phase():
    reports = both(dropout=0.35, rounds=16) + both(dropout=0.35, over_selection=1, rounds=2)
    dropped = sum((Counter(report.dropped) for report in reports), Counter())
    assert {"silent at training", "silent at shares", "silent at upload"} <= dropped.keys()
    # Devices that vanish after their upload are in the sum, and show only when too few are left to unmask it.
    reasons = " ".join(report.abandoned or "" for report in reports)
    assert "their confirmation" in reasons and "their reveal" in reasons


@pytest.mark.parametrize(
    "settings",
    [
        {"fleet": ROUGH, "phase_deadline": 30},
        {"epsilon": 50, "participations": 2, "rounds": 8},
        {"cohort": 12, "groups": 3, "combine": "median"},
        {"cohort": 12, "groups": 3, "combine": "median", "fleet": ROUGH},
        {"aggregation": "plain", "combine": "krum"},
        SHUFFLERS,
        SHUFFLERS | {"fleet": ROUGH},
    ],
    ids=str,
)
def test_weights_are_identical_under_other_settings(settings):
    both(dropout=0.15, **settings)


def test_weights_are_identical_with_local_parameters():
    both(personal_plan(), dropout=0.2, rounds=8)


def test_weights_are_identical_on_a_sparse_graph():
    assert not Graph.of(110, 74, 0.05).complete
    assert both(None, population(150, rows=4), cohort=110, dropout=0.2, rounds=1)[-1].contributors < 110


@pytest.mark.parametrize("settings", [{}, SHUFFLERS], ids=["pairwise", "fragments"])
def test_uploads_are_masked_and_their_sum_is_that_of_the_bare_ones(settings):
    masked, bare = [], []
    list(run(rounds=1, dropout=0.2, observe=masked.append, **settings))
    list(run(rounds=1, dropout=0.2, observe=bare.append, masked=False, **settings))
    ring, (opened,) = bare[-1].path.ring, masked[-1].sums
    assert set(opened.devices) == bare[-1].uploads.keys() == masked[-1].uploads.keys()
    updates = {device: ring.unpack(upload.vector).signed()[1] for device, upload in bare[-1].uploads.items()}
    assert np.array_equal(opened.total.signed()[1], np.sum(list(updates.values()), axis=0))
    for device, upload in masked[-1].uploads.items():
        assert np.mean(ring.unpack(upload.vector).signed()[1] == updates[device]) < 0.05


@pytest.mark.parametrize("settings", [{}, SHUFFLERS], ids=["pairwise", "fragments"])
def test_reported_bytes_are_those_of_the_real_messages(settings, monkeypatch):
    sent, take = Counter(), Backlog._take

    def counting(self, jobs, answer, sums):
        for job, message in zip(jobs, answer.messages, strict=True):
            sent[job.device] += len(message)
        take(self, jobs, answer, sums)

    monkeypatch.setattr(Backlog, "_take", counting)
    seen = []
    (report,) = run(rounds=1, observe=seen.append, **settings)
    assert list(sent.values()) == [report.upload_bytes] * 10
    assert report.total_upload_bytes == sum(sent.values()) > 9 * len(encode(next(iter(seen[0].uploads.values()))))
