"""What a device needs to train under one plan: its parts, its examples, a trainer and the local parameters."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.device import work
from edge_sdk.device.folder import PARTS
from edge_sdk.device.holdout import held_out
from edge_sdk.device.local import load_local, save_local
from edge_sdk.device.outcome import Excused
from edge_sdk.device.parts import CachedParts, Stream
from edge_sdk.plan import Manifest, Plan
from edge_sdk.plan.file import LOCAL_WEIGHTS
from edge_sdk.training import Trainer
from edge_sdk.training.examples import check_examples
from edge_sdk.training.runner import Graph, OnnxRunner, Runner
from edge_sdk.update.path import Update


@runtime_checkable
class Source(Protocol):
    """Examples that may change between rounds: an `ExampleStore` or an `ExampleFile`."""

    def read(self, plan: Plan) -> tuple[Array, ...]: ...


Examples = Source | Sequence[Any]


class Workshop:
    """`checkpoint` is called before every batch, and stops the work by raising."""

    def __init__(
        self,
        manifest: Manifest,
        folder: Path,
        stream: Stream,
        checkpoint: Callable[[], None],
        threads: int,
        runner: Callable[[], Runner] | None,
    ) -> None:
        self._folder, self._checkpoint, self._threads, self._runner = folder, checkpoint, threads, runner
        self._parts = CachedParts(manifest, folder / PARTS, stream)
        self._plan = Plan(manifest, self._parts)
        self._trainer: Trainer | None = None

    def prepare(self, source: Examples) -> tuple[Array, ...]:
        """This visit's examples. Once it returns, training needs nothing more than the round's model."""
        plan = self._plan
        examples = source.read(plan) if isinstance(source, Source) else check_examples(plan.model, source)
        if not len(examples[0]):
            raise Excused("no_examples")
        # Under noise this is no excuse: by varying the share, a server could read the rows' hashes from it.
        noised = plan.settings.privacy.epsilon is not None
        if not noised and held_out(plan.model, examples, plan.settings.training.holdout).all():
            raise Excused("no_examples", f"all {len(examples[0])} are held out for evaluation")
        if self._trainer is None:
            self._parts.fetch_graphs()
            runner = self._runner() if self._runner else OnnxRunner(self._threads)
            self._trainer = work.blank_trainer(plan, self._threads, _Stoppable(runner, self._checkpoint))
        return examples

    def train(self, examples: Sequence[Array], weights: Weights, rate: float, rng: np.random.Generator) -> Update:
        """Local parameters start from their stored values, so a round that is cut short leaves no mark on them."""
        trainer, model = self._trainer, self._plan.model
        assert trainer
        if has_local := bool(model.having("local")):
            trainer.load(load_local(self._folder, model) or self._plan.weights(LOCAL_WEIGHTS))
        update = work.train(trainer, examples, weights, rate, rng, lambda: bool(self._checkpoint()))
        if has_local and np.isfinite(update.delta).all():
            save_local(self._folder, model, trainer.weights())
        return update


class _Stoppable:
    """A runner that passes the checkpoint before each run of a graph, so that evaluation stops as training does."""

    def __init__(self, runner: Runner, checkpoint: Callable[[], None]) -> None:
        self._runner, self._checkpoint = runner, checkpoint
        self.put, self.get, self.erase = runner.put, runner.get, runner.erase

    def open(self, graph: bytes) -> Graph:
        run, checkpoint = self._runner.open(graph), self._checkpoint

        def checked(feeds: Mapping[str, Array]) -> list[Array]:
            checkpoint()
            return run(feeds)

        return checked
