"""Text from a causal language model, one token at a time."""

import math
from collections.abc import Callable

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError, PlanError
from edge_sdk.features.text import Text, text_of
from edge_sdk.plan import Plan

MAX_TOKENS = 100_000


class TextGenerator:
    """`logits` takes tokens [1, length] and gives [1, length, vocabulary]. It gets the newest tokens that fit."""

    def __init__(self, plan: Plan, logits: Callable[[Array], Array]) -> None:
        text = text_of(plan)
        if text is None or text.classes:
            raise PlanError(f"{plan.name!r} is not a language model: export it with Text features that have no label")
        self._text: Text = text
        self._logits = logits

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int = 32,
        temperature: float = 0.0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> str:
        """What follows the prompt, up to the token that ends a text. At temperature 0 each token is the likeliest."""
        if not isinstance(prompt, str):
            raise DataError(f"the prompt must be a text, not {prompt!r:.60}")
        if not (1 <= max_tokens <= MAX_TOKENS and 0 <= temperature < math.inf and (top_k is None or top_k >= 1)):
            raise DataError(f"max_tokens must be from 1 to {MAX_TOKENS:,}, temperature from 0, and top_k from 1")
        tokens, rng = self._prompt_tokens(prompt), np.random.default_rng(seed)
        given = len(tokens)
        for _ in range(max_tokens):
            token = _choose(self._next_logits(tokens), temperature, top_k, rng)
            if token == self._text.steps.end:
                break
            tokens.append(token)
        return self._text.tokenizer.continuation(tokens[:given], tokens[given:])

    def _prompt_tokens(self, prompt: str) -> list[int]:
        end = self._text.steps.end
        tokens = self._text.tokenizer.prompt(prompt[-self._text.most_characters :])
        if not tokens and end is None:
            raise DataError("the prompt is empty, and the tokenizer has no token that a text could follow")
        return tokens or [end or 0]

    def _next_logits(self, tokens: list[int]) -> Array:
        context, tokenizer = tokens[-self._text.steps.length :], self._text.tokenizer
        output = self._logits(np.array([context]))
        if output.ndim != 3 or output.shape[1] < len(context) or output.shape[2] < tokenizer.size:
            raise PlanError(f"a language model gives logits [rows, length, {tokenizer.size}], not {output.shape}")
        # A model's table may be longer than the vocabulary.
        logits: Array = output[0, len(context) - 1, : tokenizer.size].astype(np.float64)
        logits[list(tokenizer.unspoken)] = -np.inf
        if not np.isfinite(logits.max()):
            raise PlanError("the model's logits are not finite")
        return logits


def _choose(logits: Array, temperature: float, top_k: int | None, rng: np.random.Generator) -> int:
    """The Gumbel-max trick: the largest of the noised logits is a draw from their softmax."""
    if not temperature:
        return int(logits.argmax())
    likeliest = np.argsort(-logits, kind="stable")[:top_k]
    return int(likeliest[np.argmax(logits[likeliest] + temperature * rng.gumbel(size=len(likeliest)))])
