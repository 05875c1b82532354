"""A fleet on one machine: the real device logic against the real coordinator, with clock and network substituted."""

from edge_tools.emulator.central import train_centrally
from edge_tools.emulator.conduct import Conduct, Seen
from edge_tools.emulator.course import Report
from edge_tools.emulator.population import Population, partition
from edge_tools.emulator.profile import Kind, Profile
from edge_tools.emulator.report import write_report
from edge_tools.emulator.run import Run, simulate
from edge_tools.emulator.summary import Summary, summarize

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
