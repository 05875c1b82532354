"""A fleet on one machine: the real device logic against the real coordinator, with clock and network substituted."""

from edge_tools.emulator.conduct import Conduct, Seen
from edge_tools.emulator.fleet.population import Population, partition
from edge_tools.emulator.fleet.profile import Kind, Profile
from edge_tools.emulator.recorder import Report
from edge_tools.emulator.results.central import train_centrally
from edge_tools.emulator.results.html import write_report
from edge_tools.emulator.results.summary import Summary, summarize
from edge_tools.emulator.run import Run, simulate

__all__ = [
    "Conduct",
    "Kind",
    "Population",
    "Profile",
    "Report",
    "Run",
    "Seen",
    "Summary",
    "partition",
    "simulate",
    "summarize",
    "train_centrally",
    "write_report",
]
