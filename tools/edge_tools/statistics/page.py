"""Statistics as one HTML file with plots. It has no script and loads nothing."""

from importlib.resources import files
from itertools import pairwise

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from edge_server.dashboard import charts, page
from edge_server.rounds.survey.results import Statistics
from edge_tools.statistics import figures

_LISTED_VALUES = 25


def as_page(statistics: Statistics) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text("utf-8"))
    helpers = {"figures": figures, "page": page, "charts": charts, "histogram": _histogram, "listed": _LISTED_VALUES}
    return page.document("Statistics", Markup(template.render(statistics=statistics, **helpers)))


def _histogram(name: str, column: Statistics) -> Markup:
    edges, counts = column["histogram"]["edges"], column["histogram"]["counts"]
    if not any(counts):
        return charts.nothing("The noise hides its histogram." if "margins" in column else "It has no values.")
    step = min((high - low for low, high in pairwise(edges) if high > low), default=None)
    return charts.histogram(
        [figures.shown_number(edge, step) for edge in edges], [count or 0 for count in counts], name
    )
