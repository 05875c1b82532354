"""What a real device reads for a survey, and what it tells the server of that."""

from types import SimpleNamespace

import pytest

from edge_sdk.device.data import ExampleFile
from edge_sdk.device.outcome import Declined
from edge_sdk.device.survey_work import SurveyWork
from edge_sdk.identity import Signer
from edge_sdk.tasks.statistics.question import Inquiry
from edge_server.rounds.survey.coordinator import ask
from edge_server.rounds.survey.findings import SurveyFindings
from tests.parties import identity
from tests.statistics.helpers import request

ALLOWING = SimpleNamespace(check=lambda names: None, note_read=lambda names, settles: None)


def work_on(path, content):
    path.write_text(content)
    return SurveyWork(ExampleFile(path, once=True), ALLOWING, lambda: None)


def excuse(work, **asked):
    try:
        return work.prepare(request(**asked).plan("s", 3).manifest)
    except Declined as declined:
        return declined.outcome.excuse


def test_rows_that_are_added_between_sums_do_not_count(tmp_path):
    work, manifest = work_on(tmp_path / "a.csv", "x\n1\n2\n"), request(["x"]).plan("s", 1, aggregation="plain").manifest

    def rows():
        asked = ask(manifest, 1, Inquiry(SurveyFindings.first(manifest).question, 1, 1), Signer(), bytes(32))
        upload = next(work.contribute(manifest, asked.announcement, asked.model, identity()))
        return asked.task.decode(asked.task.ring.unpack(upload.vector), 1, None).fields["rows"]

    assert rows() == 2
    (tmp_path / "a.csv").write_text("x\n1\n2\n3\n")
    assert rows() == 2


@pytest.mark.parametrize("rows", ["", "hiv,1\n", "flu,word\n", "flu,1,2,3\n\0"])
def test_under_epsilon_no_value_changes_the_excuse(tmp_path, rows):
    work = work_on(tmp_path / "a.csv", f"illness,x\n{rows}")
    assert excuse(work, numbers=["x"], epsilon=1.0) is None
    assert excuse(work, categories=["hiv"], epsilon=1.0) == "missing_column"


def test_without_noise_a_device_with_no_rows_stays_out_of_the_sum(tmp_path):
    assert excuse(work_on(tmp_path / "a.csv", "x\n"), numbers=["x"]) == "no_examples"
