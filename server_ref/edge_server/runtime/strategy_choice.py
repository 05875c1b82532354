"""Which strategy each plan runs. It is code on this machine, so the folder remembers it and the database never does."""

from dataclasses import dataclass
from pathlib import Path

from edge_sdk.errors import StateError
from edge_sdk.files import read_record, write_record
from edge_sdk.keystream import digest
from edge_sdk.plan import Manifest
from edge_sdk.wire.records import root
from edge_server.errors import StrategyError
from edge_server.rounds import Checkpoint
from edge_server.strategies import Strategy, built_in, load_strategy

BUILT_IN = "none"


@root(56)
@dataclass(frozen=True)
class StrategyChoice:
    strategy: str


def _path(folder: Path, plan: str) -> Path:
    return folder / "strategies" / digest(plan.encode()).hex()


def choose_strategy(folder: Path, plan: str, strategy: str) -> None:
    """`strategy` is `FILE.py:CLASS` or `BUILT_IN`."""
    if strategy != BUILT_IN:
        file, _, name = strategy.rpartition(":")
        strategy = f"{Path(file).absolute()}:{name}"
    write_record(_path(folder, plan), StrategyChoice(strategy))


def strategy_for(folder: Path, manifest: Manifest, checkpoint: Checkpoint) -> Strategy:
    choice = read_record(_path(folder, manifest.name), StrategyChoice)
    if choice is None and checkpoint.strategy:
        raise StateError(
            f"{manifest.name!r} has trained with the strategy {checkpoint.strategy}: "
            f"serve it with --strategy FILE.py:{checkpoint.strategy}, or with --strategy {BUILT_IN} to leave that"
        )
    if choice is None or choice.strategy == BUILT_IN:
        return built_in(manifest.settings)
    try:
        return load_strategy(choice.strategy)
    except StrategyError as error:
        raise StrategyError(f"{error}: mend that, or serve with --strategy {BUILT_IN}") from None
