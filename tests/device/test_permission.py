"""What later plans may read of a device's real files, and what its excuses tell."""

import dataclasses

import numpy as np
import pytest
import torch

from edge_sdk.device.data import ExampleFile
from edge_sdk.device.data.source import GivenArrays
from edge_sdk.export import export_plan
from edge_sdk.features import Table
from tests.parties import bare_plan
from tests.privacy.checks import examples_for


def file_with(tmp_path, text):
    (path := tmp_path / "rows.csv").write_text(text)
    return lambda plan: ExampleFile(path, once=True)


def with_classes(plan, classes):
    targets = (dataclasses.replace(plan.model.targets[0], classes=classes),)
    return plan.described(model=dataclasses.replace(plan.model, targets=targets))


@pytest.mark.parametrize(("epsilon", "unfit"), [(None, "bad_examples"), (8, 0)])
def test_a_later_model_that_does_not_fit_numbered_columns_is_no_matter_of_consent(tmp_path, epsilon, unfit):
    source, first = file_with(tmp_path, "x0,wage,label\n1,9,5\n2,8,6\n"), bare_plan(epsilon=epsilon)
    assert examples_for([first, bare_plan(101, epsilon=epsilon), with_classes(first, 2)], source) == [2, 2, unfit]


@pytest.mark.parametrize("wage", ["9", "secret"])
@pytest.mark.parametrize("epsilon", [None, 8])
def test_a_column_without_consent_is_declined_whatever_it_holds(tmp_path, epsilon, wage):
    source, first = file_with(tmp_path, f"x,wage,y\n1,{wage},0\n"), bare_plan(epsilon=epsilon)
    assert examples_for([first, first.with_settings(columns="x=wage")], source) == [1, "no_consent"]
    np.savez(path := tmp_path / "rows.npz", x=[[1.0]], wage=[[wage]], y=[0])
    assert examples_for([first, first.with_settings(columns="x=wage")], lambda _: ExampleFile(path))[1] == "no_consent"


def test_under_noise_the_columns_setting_cannot_probe_for_a_row(tmp_path):
    source, first = file_with(tmp_path, "x,y,name,ward\n1,0,ann,north\n2,1,3,4\n"), bare_plan(epsilon=8)
    probes = [first.with_settings(columns=f"x={name};y=north") for name in ("ann", "bob")]
    assert examples_for([first, *probes], source) == [2, "bad_examples", "bad_examples"]


def test_a_plan_cannot_give_an_allowed_name_to_another_column_of_a_file_without_a_header(tmp_path):
    def plan(columns):
        features = Table(numbers={"age": (50, 10)}, label="risk", classes=["low", "high"], columns=columns)
        model, loss = torch.nn.Linear(features.width, 2), torch.nn.functional.cross_entropy
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        return export_plan(model, name="risk", features=features, loss=loss, optimizer=optimizer, batch_size=2)

    plans = [plan(["age", "wage", "risk"]), plan(["other", "age", "risk"])]
    assert examples_for(plans, file_with(tmp_path, "61,900,low\n")) == [1, "no_consent"]
    assert examples_for(plans, file_with(tmp_path, "age,wage,risk\n61,900,low\n")) == [1, 1]
    plain = [bare_plan(columns=columns) for columns in ("x,wage,y", "other,x,y")]
    assert examples_for(plain, file_with(tmp_path, "61,900,0\n")) == [1, "no_consent"]


def test_the_first_model_goes_on_when_its_data_comes_under_other_names(tmp_path):
    first, named = bare_plan(), file_with(tmp_path, "x0,wage,label\n1,9,0\n")
    sources = iter([GivenArrays((np.ones((2, 1), np.float32), np.zeros(2, np.int64))), *[named(first)] * 3])
    plans = [first, first, bare_plan(101), first.with_settings(columns="x=wage")]
    assert examples_for(plans, lambda plan: next(sources)) == [2, 1, 1, "no_consent"]
