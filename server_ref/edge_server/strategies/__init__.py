"""From opened sums to the next model. An operator's own strategy is a subclass of `Strategy`."""

from edge_server.strategies.loading import load_strategy
from edge_server.strategies.optimizers import built_in
from edge_server.strategies.strategy import OpenedRound, Strategy

__all__ = ["OpenedRound", "Strategy", "built_in", "load_strategy"]
