"""SVG plots. System names are not drawn in the images: the page renders the legend as escaped text."""

import base64
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import ArrayLike

COLORS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#db2777", "#65a30d", "#6366f1")
BASELINE_COLOR, REFERENCE_COLOR = "#78869a", "#111827"
_TEXT_COLOR, _GRID_COLOR, _ERROR_COLOR = "#4b5563", "#e5e7eb", "#dc2626"
# Light-mode color to dark-mode color. Black and white are matplotlib's defaults.
_DARK_COLORS = {"#ffffff": "#181f2c", "#000000": "#e5e9f0", REFERENCE_COLOR: "#e5e9f0"}
_DARK_COLORS |= {_TEXT_COLOR: "#a3adbd", _GRID_COLOR: "#2f394b"}


@dataclass(frozen=True)
class Line:
    label: str
    color: str
    x: ArrayLike
    y: ArrayLike
    dashed: bool = False

    @property
    def legend_color(self) -> str:
        return "var(--text)" if self.color == REFERENCE_COLOR else self.color


@dataclass(frozen=True)
class Plot:
    """A plot's data URI (`image`), title and caption. `lines` are its legend entries."""

    title: str
    caption: str
    image: str
    lines: Sequence[Line] = ()


def to_data_uri(figure: Figure) -> str:
    """Return `figure` as a deterministic SVG data URI."""
    stream = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sumpick"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure.savefig(stream, format="svg", metadata={"Date": None})
    svg = _add_dark_mode(stream.getvalue().decode())
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _add_dark_mode(svg: str) -> str:
    """Embed dark-mode CSS, since page styles do not apply inside an <img>. Black text inherits the root's fill."""
    colors = "|".join(_DARK_COLORS)
    svg = re.sub(rf"(fill|stroke): ({colors})", lambda match: f"{match[1]}: var(--c{match[2][1:]}, {match[2]})", svg)
    dark = "".join(f"--c{light[1:]}: {dark}; " for light, dark in _DARK_COLORS.items())
    style = f"<style>@media (prefers-color-scheme: dark) {{ svg {{ {dark}fill: var(--c000000) }} }}</style>"
    return svg.replace("</svg>", f"{style}</svg>")


def _draw_lines(axes: Axes, lines: Sequence[Line], x_label: str, y_label: str) -> None:
    for line in lines:
        marker = "o" if len(line.x) <= 32 and not line.dashed else ""  # type: ignore[arg-type]
        style = {"linestyle": (0, (3, 2)) if line.dashed else "-", "marker": marker, "markersize": 3}
        axes.plot(line.x, line.y, color=line.color, linewidth=1.6, **style)  # type: ignore[arg-type]
    axes.set_xlabel(x_label, color=_TEXT_COLOR, fontsize=9)
    axes.set_ylabel(y_label, color=_TEXT_COLOR, fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.tick_params(colors=_TEXT_COLOR, labelsize=8.5, length=0)
    axes.grid(axis="y", color=_GRID_COLOR)
    axes.spines[:].set_visible(False)


def draw_line_chart(lines: Sequence[Line], x_label: str, y_label: str, ticks: dict[int, str] | None = None) -> str:
    figure = Figure((5, 2.9), layout="constrained")
    axes = figure.subplots()
    _draw_lines(axes, lines, x_label, y_label)
    if ticks:
        axes.set_xticks(list(ticks), list(ticks.values()))
    return to_data_uri(figure)


def draw_stacked_chart(panels: Mapping[str, Sequence[Line]], x_label: str, markers: Mapping[str, list[float]]) -> str:
    """Return a chart with one panel per y label and a shared integer x axis, with crosses at the x of `markers`."""
    figure = Figure((3.8, 3), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False, gridspec_kw={"hspace": 0.12})[:, 0]
    for axes, (y_label, lines) in zip(column, panels.items(), strict=True):
        _draw_lines(axes, lines, x_label if axes is column[-1] else "", y_label)
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.spines["bottom"].set(visible=True, color=BASELINE_COLOR)
        if xs := markers.get(y_label):
            options = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(xs, [1.06] * len(xs), "x", color=_ERROR_COLOR, markersize=4, **options)
    # Use fewer ticks for longer labels.
    digits = len(f"{column[-1].get_xlim()[1]:.0f}")
    bins = 6 if digits < 5 else 4 if digits < 7 else 3
    column[-1].xaxis.set_major_locator(MaxNLocator(bins, integer=True, min_n_ticks=1, steps=[1, 2, 2.5, 5, 10]))
    column[-1].xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    figure.align_ylabels()
    return to_data_uri(figure)
