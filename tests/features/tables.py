"""A skewed table with gaps, its statistics by pandas, and plans for it."""

from functools import cache

import numpy as np
import pandas as pd

from edge_sdk.features import Table
from tests.features.media import linear_plan

NUMBERS, CATEGORIES = ["dose", "count", "age"], ["ward", "grade"]


def patients(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    dose, ward = rng.lognormal(0, 1, rows), rng.choice(["north", "south", "east"], rows, p=[0.7, 0.2, 0.1])
    return pd.DataFrame(
        {
            "dose": dose * 1e-6,
            "count": 1e9 + rng.integers(0, 20, rows),  # In float32 these are all one number.
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(20, 90, rows)),
            "ward": ward,
            "grade": rng.choice([1, 2, 10], rows),
            "outcome": np.where((dose > 1.2) | (ward == "east"), "ill", "well"),
        }
    )


def statistics_of(frame):
    return {
        "version": 1,
        "numbers": {
            name: {
                "missing": frame[name].isna().mean(),
                "mean": frame[name].mean(),
                "deviation": frame[name].std(ddof=0),
            }
            for name in NUMBERS
        },
        "categories": {
            name: {"missing": 0.0, "values": frame[name].astype(str).value_counts().to_dict(), "other": 0}
            for name in [*CATEGORIES, "outcome"]
        },
    }


def table(**options):
    given = {"numbers": NUMBERS, "categories": CATEGORIES, "label": "outcome", "statistics": statistics_of(patients())}
    return Table(**given | options)


@cache
def table_plan():
    return linear_plan(table(columns=list(patients())), rate=0.2, cohort=3)


def tensors_of(frame, features=None):
    features = features or table()
    return features.tensors(features.prepare({name: frame[name].tolist() for name in features.reads}).arrays)
