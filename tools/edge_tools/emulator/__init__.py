"""A fleet on one machine: the real device logic against the real coordinator, with clock and network substituted."""

from edge_tools.emulator.population import Population, partition
from edge_tools.emulator.run import Report, simulate

__all__ = ["Population", "Report", "partition", "simulate"]
