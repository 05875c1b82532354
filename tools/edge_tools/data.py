"""The `--data` option's files. Text goes through the keyboard's tokenizer, with the plan's own vocabulary."""

from collections.abc import Callable, Sequence
from functools import partial

from edge_sdk.arrays import Array
from edge_sdk.device import data
from edge_sdk.plan import Plan
from edge_sdk.plan.file import ASSETS


def _tokenizer(plan: Plan) -> Callable[[list[str]], Sequence[Array]] | None:
    from edge_sdk.features.words import VOCABULARY_ASSET, Vocabulary

    return Vocabulary.from_plan(plan).encode if ASSETS + VOCABULARY_ASSET in set(plan.parts) else None


read_examples = partial(data.read_examples, text=_tokenizer)
example_file = partial(data.ExampleFile, text=_tokenizer)
