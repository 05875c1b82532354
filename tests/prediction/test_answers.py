"""Answers from plans with and without features, whatever form the model's output has."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from edge_sdk import Predictor, Release, Trainer
from edge_sdk.errors import DataError, MissingColumn, PlanError, StateError
from edge_sdk.export import export_plan
from edge_sdk.features import Images
from edge_sdk.prediction import load_model
from tests import toy
from tests.features.media import COLOURS, coloured, encoded, picture_folder, trained_on_colours, write

PICTURES = list(np.random.default_rng(0).integers(256, size=(7, 2, 2, 3), dtype=np.uint8))


def exported(*layers, loss, **options):
    model = nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return model, export_plan(model, name="answers", loss=loss, optimizer=optimizer, batch_size=4, **options)


def shares_of(answers):
    return np.array([list(answer.probabilities.values()) for answer in answers])


def softmax(logits):
    return logits.softmax(1)


def no_and_yes(logits):
    return torch.cat([1 - logits.sigmoid(), logits.sigmoid()], 1)


def one_against_the_rest(logits):
    return F.normalize(logits.sigmoid(), p=1)


ENDINGS = {
    "logits": (3, [], F.cross_entropy, softmax),
    "log-probabilities": (3, [nn.LogSoftmax(1)], F.nll_loss, softmax),
    "probabilities": (3, [nn.Softmax(1)], lambda p, y: F.nll_loss(p.log(), y), softmax),
    "one logit": (1, [], lambda z, y: F.binary_cross_entropy_with_logits(z[:, 0], y.float()), no_and_yes),
    "a later sigmoid": (1, [nn.Flatten(0)], lambda z, y: F.binary_cross_entropy(z.sigmoid(), y.float()), no_and_yes),
    "one probability": (1, [nn.Sigmoid()], lambda p, y: F.binary_cross_entropy(p[:, 0], y.float()), no_and_yes),
    "a loss by hand": (1, [nn.Sigmoid()], lambda p, y: (p[:, 0] - y).square().mean(), no_and_yes),
    "a sigmoid each": (
        3,
        [nn.Sigmoid()],
        lambda p, y: F.binary_cross_entropy(p, (y[:, None] == torch.arange(3)).float()),
        one_against_the_rest,
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_probabilities_equal_pytorchs_however_the_model_ends(name):
    width, ending, loss, expected_of = ENDINGS[name]
    torch.manual_seed(1)
    features = Images(["no", "yes", "maybe"][: max(2, width)], size=2)
    model, plan = exported(nn.Flatten(), nn.Linear(12, width), *ending, loss=loss, features=features)
    inputs = (torch.tensor(np.array(PICTURES)).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    expected = expected_of(model[:2](inputs)).detach().numpy()
    answers = load_model(plan).answer(PICTURES)
    np.testing.assert_allclose(shares_of(answers), expected, atol=1e-5)
    assert [answer.label for answer in answers] == [features.classes[best] for best in expected.argmax(1)]
    assert len({answer.label for answer in answers}) > 1


def test_pictures_in_every_form_with_a_bad_one_in_its_place(tmp_path):
    predictor = Predictor(tmp_path / "device")
    with pytest.raises(StateError, match="no released model"):
        predictor.answer([])
    predictor.install(trained_on_colours())
    red, path = coloured("Red"), write(tmp_path / "blue.jpg", encoded(coloured("blue"), "JPEG"))
    answers = predictor.answer([red, b"junk", path, str(path), encoded(coloured("green"))])
    assert [answer.label for answer in answers] == ["Red", None, "blue", "blue", "green"]
    assert "not a picture" in answers[1].problem and list(answers[0].probabilities) == list(COLOURS)
    for one in (path, str(path), path.read_bytes(), {"Images": path}, {"images": [path]}, [{"images": path, "a": 1}]):
        [answer] = predictor.answer(one)
        assert answer.probabilities == pytest.approx(answers[2].probabilities)
    assert predictor.answer([]) == []
    found = predictor.answer(picture_folder(tmp_path / "photos"))
    assert len(found) == 12 and all(answer.label == answer.file.parent.name for answer in found)

    with pytest.raises(DataError, match="give a list"):
        predictor.answer(red)
    with pytest.raises(MissingColumn, match="'images'"):
        predictor.answer([{"photo": red}])
    with pytest.raises(DataError, match="call answer"):
        predictor.predict([path])
    assert predictor.predict(np.zeros((2, 3, 8, 8))).shape == (2, 3)


def test_an_output_that_overflows_is_no_answer():
    plan = toy.plan()
    model = load_model(Release.build(plan, {name: 1e18 * value for name, value in plan.weights().items()}))
    x = toy.examples(1, seed=0)[0]
    fine, overflowed = model.answer(np.concatenate([x, x * 1e30]))
    assert fine.label and overflowed.label is None and "not a finite number" in overflowed.problem


def test_without_features_files_need_no_labels(tmp_path):
    plan, (x, y) = toy.plan(), toy.examples(30, seed=0)
    model, expected = load_model(plan), torch.tensor(Trainer(plan).predict(x)).softmax(1).numpy()
    np.savez(tmp_path / "named.npz", x=x)
    np.savez(tmp_path / "alone.npz", x)
    np.savez(tmp_path / "both.npz", x, y)
    names = [f"reading{number}" for number in range(x.shape[1])]
    np.savetxt(tmp_path / "rows.csv", x, delimiter=",", header=",".join(names), comments="")
    np.savetxt(tmp_path / "more.csv", np.c_[y, x], delimiter=",", header=",".join(["state", *names]), comments="")
    files = sorted(tmp_path.iterdir())
    for data in (x, x.tolist(), (x,), {"x": x}, [{"x": row} for row in x], *files):
        answers = model.answer(data)
        np.testing.assert_allclose(shares_of(answers), expected, atol=1e-5)
        assert [answer.label for answer in answers] == [str(best) for best in expected.argmax(1)]
    for name in ("rows.csv", "more.csv"):
        np.testing.assert_allclose(shares_of(model.answer(tmp_path / name, columns="x=*;y=state")), expected, atol=1e-5)
    assert [answer.file for answer in model.answer(tmp_path)] == [file for file in files for _ in x]


def test_without_features_other_outputs_are_values_or_classes():
    torch.manual_seed(0)
    x, tokens = torch.randn(5, 4), torch.randint(6, (5, 3))
    tags = (x[:, :2] > 0).float()
    by_token = nn.Embedding(6, 6), lambda z, y: F.cross_entropy(z.flatten(0, 1), y.flatten())
    for layer, loss, example, expected_of in (
        (nn.Linear(4, 1), F.mse_loss, (x, x[:, :1]), lambda z: z[:, 0]),
        (nn.Linear(4, 2), F.mse_loss, (x, x[:, :2]), lambda z: z),
        (nn.Linear(4, 2), F.binary_cross_entropy_with_logits, (x, tags), torch.sigmoid),
        (nn.Linear(4, 1), F.binary_cross_entropy_with_logits, (x, tags[:, :1]), lambda z: z[:, 0] > 0),
        (*by_token, (tokens, tokens), lambda z: z.argmax(2)),
    ):
        model, plan = exported(layer, loss=loss, example=example)
        labels = np.array([answer.label for answer in load_model(plan).answer(example[0].numpy())], float)
        np.testing.assert_allclose(labels, expected_of(model(example[0])).detach(), atol=1e-5)


def test_a_model_file_is_a_plan_or_a_release(tmp_path):
    plan, x = toy.plan(), toy.examples(3, seed=0)[0]
    plan.save(tmp_path / "plan")
    Release.build(plan, plan.weights()).save(tmp_path / "release")
    for name in ("plan", "release"):
        np.testing.assert_array_equal(load_model(tmp_path / name).predict(x), Trainer(plan).predict(x))
    with pytest.raises(PlanError, match="not a plan or release file"):
        load_model(write(tmp_path / "text", b"hello"))
    with pytest.raises(PlanError, match="No such file"):
        load_model(tmp_path / "gone")
