"""A classifier's output as probabilities, whichever way its author wrote the last layer."""

from typing import Literal

import numpy as np

from edge_sdk.arrays import Array

YesNo = Literal["logit", "probability"]
"""The form of outputs that each answer yes or no."""


def probabilities(output: Array, yes_no: YesNo | None = None) -> Array:
    """A column for each class, in rows that add up to 1. A single output is that of the second of two classes.

    Without `yes_no`, outputs are logits or log-probabilities, unless the model ends in a softmax of its own.
    """
    scores = output.reshape(len(output), -1).astype(np.float64)
    is_single = scores.shape[1] == 1
    with np.errstate(all="ignore"):
        if yes_no == "probability":
            shares = scores
        elif yes_no or is_single:
            shares = np.exp(-np.logaddexp(0, -scores))
        elif _are_distributions(scores[~np.isnan(scores).any(axis=1)]):
            shares = scores
        else:
            shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.hstack([1 - shares, shares]) if is_single else np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _are_distributions(scores: Array) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, rtol=0, atol=1e-5))
