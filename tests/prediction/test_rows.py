"""Answers for tables and logs, against the same steps done by hand."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features import Table, Windows
from edge_sdk.prediction import answers, load_model
from edge_tools.cli import main
from tests.prediction.test_answers import exported

PATIENTS = pd.DataFrame({"age": [40, 55.5, 71, 62], "ward": ["a", "b", "a", "b"]})


@pytest.fixture(scope="module")
def costs():
    """A regression, and its answers for the patients."""
    torch.manual_seed(0)
    features = Table(numbers={"age": (50, 10)}, target={"cost": (1e6, 2e5)})
    model, plan = exported(nn.Linear(features.width, 1), loss=F.mse_loss, features=features)
    scaled = F.pad(torch.tensor((PATIENTS[["age"]].to_numpy() - 50) / 10).float(), (0, features.width - 1))
    return plan, 1e6 + 2e5 * model(scaled)[:, 0].detach().double().numpy()


def test_rows_in_every_form_give_values_in_their_own_units(costs, tmp_path):
    model, expected = load_model(costs[0]), costs[1]
    PATIENTS.to_csv(tmp_path / "a.csv", index=False)
    PATIENTS.assign(cost=["?", 1, 2, "x"]).to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    PATIENTS.to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    PATIENTS.to_parquet(tmp_path / "d.parquet")
    frames = PATIENTS, PATIENTS.set_axis([9, 3, 1, 0]), PATIENTS.rename(columns=str.upper)
    for data in (*frames, PATIENTS.to_dict("list"), PATIENTS.to_dict("records"), *tmp_path.iterdir()):
        np.testing.assert_allclose([answer.label for answer in model.answer(data)], expected, rtol=1e-6)
    for row in ({"Age": "55.5"}, PATIENTS.iloc[1]):
        assert [answer.label for answer in model.answer(row)] == pytest.approx([expected[1]])
    with pytest.raises(MissingColumn, match="'age'"):
        model.answer([{"years": 3}])


def test_the_command_keeps_each_row_in_its_place(costs, tmp_path, capsys, caplog):
    costs[0].save(tmp_path / "costs.plan")
    (tmp_path / "rows.csv").write_text("id,Alter\n1,40\n2,old\n3,55.5,7,7\n4,\n5,62")
    arguments = ["predict", "--model", str(tmp_path / "costs.plan"), str(tmp_path / "rows.csv")]
    assert main([*arguments, "--columns", "age=Alter"]) == 0
    (tmp_path / "out.csv").write_text(capsys.readouterr().out)
    expected = [costs[1][0], np.nan, np.nan, np.nan, costs[1][3]]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["label"], expected, rtol=1e-6)
    assert "3 of 5 have no answer; the first is row 2: column 'age' holds 'old'" in caplog.text
    assert main(arguments) == 1 and "'age'" in capsys.readouterr().err


@pytest.mark.parametrize("piece_values", [1, 40, 1 << 20])
def test_a_log_gives_the_answer_of_the_window_that_ends_at_each_row(piece_values, monkeypatch, tmp_path):
    monkeypatch.setattr(answers, "PIECE_VALUES", piece_values)
    torch.manual_seed(0)
    features = Windows(time="time", interval=60, length=4, step=3, numbers={"co2": (0, 1)}, label="on", classes=[0, 1])
    model, plan = exported(nn.Flatten(), nn.Linear(features.width, 2), loss=F.cross_entropy, features=features)
    minutes, co2 = np.r_[0:20, 30:50], torch.randn(40)
    log = pd.DataFrame({"time": pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes, "m"), "co2": co2})
    log.to_csv(tmp_path / "log.csv", index=False)
    windows = F.pad(co2.unfold(0, 4, 1)[:, :, None], (0, features.shape[1] - 1))
    expected = np.r_[[np.nan] * 3, model(windows).softmax(1)[:, 1].detach()]
    expected[20:23] = np.nan
    for data in (log, tmp_path / "log.csv"):
        found = [answer.probabilities.get("1", np.nan) for answer in load_model(plan).answer(data)]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(DataError, match="rows with names"):
        load_model(plan).answer(np.zeros((5, 2)))
