"""Counts that add up over devices give the pooled rows' figures, and no counts at all break anything."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.utils.extmath import softmax

from edge_sdk.aggregate.pool import ExactCounts
from edge_sdk.errors import DataError
from edge_sdk.metrics.declared import MetricSet, OwnRange
from edge_sdk.metrics.figures import IMPOSSIBLE_COUNTS, TOO_CLOSE, exact_figures
from tests.metrics.helpers import OF_CLASSES, count_batch, counted, rows

AUC = MetricSet(("auc",), 2, positive=1)
SCORES = {
    "ordinary": lambda z, rng: 2 * z - 3,
    "crowded": lambda z, rng: 1e-4 * z - 2.94,
    "crowded at zero": lambda z, rng: 1e-4 * z,
    "saturated": lambda z, rng: 3000 * (z - 1),
    "few values": lambda z, rng: 0.01 * np.round(2 * z) + 0.7,
    "mostly tied": lambda z, rng: np.maximum(z, 0.3),
    "crowded, with outliers": lambda z, rng: np.where(rng.random(len(z)) < 0.03, z, 1e-3 * z) + 1,
    "crowded on each device": lambda z, rng: 1e-2 * z + np.repeat(rng.normal(size=4), len(z) // 4),
}


def as_logits(scores):
    return np.stack([np.zeros_like(scores), scores], axis=1).astype(np.float32)


@pytest.mark.parametrize("size", [400, 6000])
@pytest.mark.parametrize("kind", SCORES)
def test_auc_with_one_row_in_twenty_positive(kind, size):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        labels = (np.arange(size) % 20 == 0).astype(np.int64)
        scores = as_logits(SCORES[kind](rng.normal(size=size) + labels, rng))
        devices = np.split(np.argsort(labels, kind="stable"), [3, size // 2, size - 5])
        total = sum(counted(AUC, scores[own], labels[own]) for own in devices)
        found = exact_figures(AUC, total)
        assert found["metrics"]["auc"] == pytest.approx(sk.roc_auc_score(labels, scores[:, 1]), abs=0.002)
        assert found["rows"] == size


def in_a_training_round(metrics, counts):
    named = ExactCounts(metrics)
    return named.read(named.write(counts, None), 1, 0).figures()


def test_a_training_round_bounds_the_auc_of_several_classes():
    metrics, (scores, labels) = MetricSet(("auc",), 4), rows(300, 4)
    low, high = in_a_training_round(metrics, counted(metrics, scores, labels))["intervals"]["auc"]
    assert low < sk.roc_auc_score(labels, softmax(scores), multi_class="ovr") < high < low + 0.02


def test_a_training_round_does_not_tell_close_scores_apart():
    labels = np.array([0, 0, 1, 1])
    for scores in ([1, 1.001, 1.002, 1.003], [1.003, 1.002, 1.001, 1]):
        found = in_a_training_round(AUC, counted(AUC, as_logits(np.array(scores)), labels))
        assert found["metrics"] == {"auc": None} and found["unmeasured"] == {"auc": TOO_CLOSE}


def test_auc_takes_infinite_scores_in_order_and_missing_ones_as_wrong():
    counts = counted(AUC, as_logits(np.array([-np.inf, 0, np.inf, np.nan])), np.array([0, 0, 1, 1]))
    assert exact_figures(AUC, counts)["metrics"]["auc"] == (2 + 0.5) / 4


def test_a_metric_that_the_rows_do_not_give_says_why():
    found = exact_figures(AUC, counted(AUC, as_logits(np.arange(3)), np.zeros(3, np.int64)))
    assert found["metrics"] == {"auc": None} and "all of one class" in found["unmeasured"]["auc"]
    errors = MetricSet(("mae",))
    assert "not finite" in exact_figures(errors, counted(errors, errors=np.array([1, np.nan])))["unmeasured"]["mae"]
    assert "no device had rows" in exact_figures(errors, np.zeros(errors.size, np.int64))["unmeasured"]["mae"]


def test_a_macro_average_leaves_out_classes_that_are_neither_true_nor_said():
    metrics = MetricSet(("precision", "recall", "f1"), 6)
    true, said = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 1, 1, 1, 4, 0])
    found = exact_figures(metrics, counted(metrics, np.eye(6)[said], true))["metrics"]
    wanted = sk.precision_recall_fscore_support(true, said, average="macro", zero_division=0)[:3]
    assert list(found.values()) == pytest.approx(wanted)


@pytest.mark.parametrize("scale", [1e-9, 1e-6, 1, 1e9, 1e15])
def test_means_are_exact_at_any_scale(scale):
    metrics = MetricSet(("mae", "rmse", "bias"), own=(OwnRange("bias", -1e30, 1e30),))
    errors = scale * np.random.default_rng(0).normal(-1, 1, 1000)
    total = sum(counted(metrics, errors=own, **{"own/bias": own}) for own in np.split(errors, [1, 30]))
    wanted = {"mae": np.abs(errors).mean(), "rmse": np.square(errors).mean() ** 0.5, "bias": errors.mean()}
    assert exact_figures(metrics, total)["metrics"] == pytest.approx(wanted, rel=1e-9, abs=0)


EVERY = MetricSet((*OF_CLASSES, "f1_weighted", "mae", "rmse", "mine"), 3, positive=1, own=(OwnRange("mine", -1, 1),))


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(0, 63), st.booleans())
def test_any_counts_give_figures_that_json_can_hold(seed, bits, signed):
    counts = np.random.default_rng(seed).integers(-(2**bits) * signed, 2**bits, EVERY.size)
    found = exact_figures(EVERY, counts)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert not bits or found["unmeasured"]["auc"] == IMPOSSIBLE_COUNTS


def test_outputs_of_other_shapes_are_refused():
    with pytest.raises(DataError, match="does not give what its metrics need"):
        count_batch(AUC, 3, [np.ones(3), np.ones(3), np.ones((3, 5))])
