"""The style and layout of every figure. A method has the same colour and marker in all figures."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from kit.analysis.aggregation import group_by_key
from kit.base.text import replace_control_characters
from kit.bundle.records import Method

# From Okabe and Ito's and Paul Tol's palettes for colour-blind readers. Markers distinguish methods without colour.
COLOURS = [
    "#E69F00",
    "#56B4E9",
    "#009E73",
    "#CC79A7",
    "#0072B2",
    "#777777",
    "#332288",
    "#D55E00",
    "#999933",
    "#882255",
    "#44AA99",
    "#000000",
    "#6699CC",
    "#994F00",
    "#AA3377",
    "#117733",
]
MARKERS = "s^vDoXP<>ph*d8Ho"
LINE_STYLES = ("-", "--", ":", "-.")
FIGURE_WIDTH_INCHES = 5.6  # Narrow, so that the text stays legible on a phone.
# The report's sections: the recommendation, the time per frame, tracking failures, trends and sweeps, and other plots.
PageSection = Literal["answer", "pace", "failures", "changes", "more"]
MATPLOTLIB_RC_PARAMS: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.parse_math": False,  # A name with dollar signs must not be parsed as a formula.
    "svg.hashsalt": "tracker-kit",
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial", "sans-serif"],
}
matplotlib.rcParams.update(MATPLOTLIB_RC_PARAMS)


@dataclass(frozen=True)
class SeriesStyle:
    colour: str
    marker: str
    line_style: str = "-"

    def to_plot_arguments(self, point_count: int = 1) -> dict[str, Any]:
        return {
            "color": self.colour,
            "linestyle": self.line_style,
            "marker": self.marker,
            "markersize": 5,
            "markevery": max(1, point_count // 8),
        }


@dataclass(frozen=True)
class Plot:
    name: str  # the stem of its file names
    caption: str
    figure: Figure
    section: PageSection = "more"


def assign_series_styles(methods: Iterable[Method], reserved_names: Sequence[str]) -> dict[str, SeriesStyle]:
    """Return a style for each method label. Variants of one method share its colour, and differ in line and marker.

    The method named `reserved_names[i]` always has colour `i`, regardless of the other `methods`.
    """
    labels_by_name = group_by_key((method.name.lower(), method.label) for method in methods)
    used_indices = {index for index, name in enumerate(reserved_names) if name in labels_by_name}
    free_indices = cycle([index for index in range(len(COLOURS)) if index not in used_indices] or range(len(COLOURS)))
    styles: dict[str, SeriesStyle] = {}
    for name, labels in labels_by_name.items():
        colour_index = (reserved_names.index(name) if name in reserved_names else next(free_indices)) % len(COLOURS)
        for index, label in enumerate(dict.fromkeys(labels)):
            marker = MARKERS[(MARKERS.index(MARKERS[colour_index]) + index // len(LINE_STYLES)) % len(MARKERS)]
            styles[label] = SeriesStyle(COLOURS[colour_index], marker, LINE_STYLES[index % len(LINE_STYLES)])
    return styles


def truncate_label(label: str, max_length: int = 34) -> str:
    # Legends skip a label that starts with an underscore.
    text = replace_control_characters(label).lstrip("_")
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-max_length // 2 :]}"


def _extend_bottom_margin(figure: Figure, height_inches: float) -> float:
    """Insert `height_inches` between the axes and the bottom margin, and return the previous margin in inches.

    The figure grows, so the axes keep their size.
    """
    engine: Any = figure.get_layout_engine()
    margin_inches = float(engine.get()["rect"][1] * figure.get_figheight())
    figure.set_figheight(figure.get_figheight() + height_inches)
    margin_fraction = (margin_inches + height_inches) / figure.get_figheight()
    engine.set(rect=(0, margin_fraction, 1, 1 - margin_fraction))
    return margin_inches


def create_figure(title: str, footer: str, height_inches: float = 3.6) -> Figure:
    """Create a figure whose `footer` names the data and the machine, since it may be shared without its page."""
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, height_inches - 0.2), layout="constrained")
    footer_lines = textwrap.wrap(replace_control_characters(footer), 88)
    figure.suptitle(truncate_label(title, 58), x=0.01, ha="left", fontweight="bold", fontsize=11)
    _extend_bottom_margin(figure, 0.06 + 0.14 * len(footer_lines))
    figure.text(
        0.05, 0.04, "\n".join(footer_lines), va="bottom", fontsize=8, color="#555555", transform=figure.dpi_scale_trans
    )
    return figure


def create_axes(
    title: str, footer: str, x_label: str, y_label: str = "", height_inches: float = 3.6
) -> tuple[Figure, Axes]:
    figure = create_figure(title, footer, height_inches)
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def add_legend(axes: Axes) -> None:
    """Add a legend under `axes`, where it takes none of their width. The figure grows by the legend's height."""
    handles, labels = axes.get_legend_handles_labels()
    if not handles or not isinstance(figure := axes.get_figure(root=True), Figure):
        return
    column_count = max(1, min(len(labels), 80 // (max(map(len, labels)) + 7)))
    bottom_inches = _extend_bottom_margin(figure, 0.1 + 0.19 * math.ceil(len(labels) / column_count))
    figure.legend(
        handles,
        labels,
        loc="lower center",
        ncols=column_count,
        columnspacing=1,
        bbox_to_anchor=(FIGURE_WIDTH_INCHES / 2, bottom_inches),
        bbox_transform=figure.dpi_scale_trans,
        borderaxespad=0,
    )


def get_indexed_grey_style(index: int) -> SeriesStyle:
    """Return a style for a series that is not a method, so that a colour always identifies a method."""
    return SeriesStyle(
        ("#000000", "#777777")[index // len(LINE_STYLES) % 2],
        MARKERS[index % len(MARKERS)],
        LINE_STYLES[index % len(LINE_STYLES)],
    )


def set_log_scale(axes: Axes, axis_name: str = "x", sparse: bool = False) -> None:
    """Make the axis `axis_name` logarithmic, unless it has no positive value. `sparse` selects fewer ticks.

    Call this after drawing, because the ticks depend on the range of the data.
    """
    if not 0 < (axes.dataLim.minposx if axis_name == "x" else axes.dataLim.minposy) < math.inf:
        return
    axis = axes.xaxis if axis_name == "x" else axes.yaxis
    axes.set(**{f"{axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    tick_multiples: tuple[float, ...] = (1.0, 3.0) if sparse else (1.0, 2.0, 5.0)
    tick_multiples = (
        (1.0,) if high > 500 * low else tick_multiples if high > 4 * low else tuple(map(float, range(1, 10)))
    )
    axis.set_major_locator(LogLocator(subs=tick_multiples))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())
