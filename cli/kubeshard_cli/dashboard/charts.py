"""Draws the last hour's charts as SVG, with pygal. Their colours come from our style sheet."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple
from xml.etree.ElementTree import tostring

import pygal
from markupsafe import Markup

from kubeshard.durations import duration
from kubeshard.store.inspection.activity import Series, Totals


class Chart(NamedTuple):
    name: str
    title: str
    latest: str
    svg: Markup


@lru_cache(maxsize=1)  # a series changes only every few seconds
def charts(series: Series) -> list[Chart]:
    def chart(
        name: str,
        title: str,
        value_of: Callable[[Totals], float | None],
        show: Callable[[float], str],
    ) -> Chart:
        values = [None if point is None else value_of(point) for point in series.points]
        latest = "-" if values[-1] is None else show(values[-1])
        return Chart(name, title, latest, _bars(values, series.step, show))

    return [
        chart("passes", "Passes a second", lambda each: each.passes / series.step, _rate),
        chart("errors", "Errors a second", lambda each: each.errors / series.step, _rate),
        chart("wait", "Mean wait in the queue", lambda each: each.mean_wait, _wait),
    ]


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _wait(seconds: float) -> str:
    return f"{1000 * seconds:.1f}ms" if 0 < seconds < 0.01 else duration(seconds)


def _bars(values: list[float | None], step: int, show: Callable[[float], str]) -> Markup:
    most = max(filter(None, values), default=0)
    chart = pygal.Bar(
        width=360,
        height=130,
        margin=8,
        margin_right=14,
        spacing=4,
        range=(0, most or 1),
        y_labels=[0, most / 2, most] if most else [0],
        value_formatter=show,
        show_legend=False,
        show_minor_x_labels=False,
        truncate_label=-1,
        css=[],
        js=[],
        no_prefix=True,
        no_data_text="",
    )
    # Ages, and not times of day, which would have to be in the reader's zone.
    ages = [step * count for count in range(len(values), 0, -1)]
    chart.x_labels = [f"{-age / 60:.3g} min" for age in ages[:-1]] + ["now"]
    chart.x_labels_major = [*chart.x_labels[:: len(values) // 5], "now"]
    chart.add("", [value or 0 for value in values])
    svg = chart.render_tree()
    # Browsers would refuse pygal's inline style and script, and those are only for its tooltips.
    for parent in list(svg.iter()):
        for child in list(parent):
            if child.tag in ("defs", "desc") or "style" in child.attrib or child.text == "Pygal":
                parent.remove(child)
    del svg.attrib["id"]
    return Markup(tostring(svg, encoding="unicode"))
