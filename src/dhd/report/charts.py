"""Plots as inline SVG, whose text takes the page's colour and font, or as pages of a PDF."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dhd.base.files import replacing
from dhd.sweep.results import MeanStd

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then four more.
COLOURS: tuple[str, ...] = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
COLOURS += ("#888888", "#aa3355", "#999933", "#7755cc")
SPLIT_COLOURS = {"val": COLOURS[0], "test": COLOURS[1]}
_INK = "#010203"  # stands for currentColor, which matplotlib cannot write
_STYLE: Any = {
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math"), False),
    "text.usetex": False,
    "axes.edgecolor": "#888888",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#88888830",
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse matplotlib's default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "dhd",
}


class Plot(NamedTuple):
    """A chart that can be drawn for the page or for print."""

    caption: str
    inches: tuple[float, float]
    draw: Callable[[Axes], None]
    legend: Mapping[str, str]
    """Colours by name."""

    def svg(self) -> str:
        text = io.StringIO()
        with _styled(_INK):
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            self.figure().savefig(text, format="svg", transparent=True, metadata=metadata)
        svg = text.getvalue()
        return svg[svg.index("<svg") :].replace(_INK, "currentColor")

    def figure(self, *, stands_alone: bool = False) -> Figure:
        """On the page, HTML gives the caption and the legend."""
        width, height = self.inches
        columns = min(5, max(2, int(11 * width) // (max(map(len, self.legend)) + 5)))
        extra = 0.25 + 0.2 * math.ceil(len(self.legend) / columns) if stands_alone else 0
        figure = Figure((width, height + extra), layout="constrained")
        self.draw(axes := figure.subplots())
        if stands_alone:
            axes.set_title(_shortened(self.caption, int(14 * width)), fontsize="medium")
            # matplotlib leaves out a name that starts with an underscore.
            names = [f" {_shortened(name, int(7 * width))}" for name in self.legend]
            marks = [Line2D([], [], color=colour, linewidth=3) for colour in self.legend.values()]
            figure.legend(marks, names, loc="outside lower center", ncols=columns, frameon=False)
        return figure


class Line(NamedTuple):
    """One curve of a line chart."""

    points: Sequence[tuple[float, float]]
    name: str
    colour: str
    is_faint: bool = False


@contextmanager
def _styled(ink: str) -> Iterator[None]:
    inks: Any = dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), ink)
    with matplotlib.rc_context(_STYLE | inks), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a browser draws the text in its own fonts
        yield


def write_pages(path: Path, plots: Sequence[Plot]) -> None:
    """A vector PDF with a page for each plot, cut to its size."""
    metadata = {"Creator": "dhd report", "CreationDate": None}
    with (
        _styled("black"),
        replacing(path) as partial,
        PdfPages(partial, metadata=metadata) as pages,
    ):
        for plot in plots:
            pages.savefig(plot.figure(stands_alone=True))
        if not plots:
            empty = Figure((4, 1))
            empty.text(0.5, 0.5, "There is nothing to plot.", ha="center")
            pages.savefig(empty)


def line_chart(
    caption: str, lines: Sequence[Line], x_label: str, y_label: str, *, from_zero: bool = False
) -> list[Plot]:
    """One plot, or none without points. Earlier lines are on top, and faint ones beneath all."""
    lines = [line for line in lines if line.points]

    def draw(axes: Axes) -> None:
        for line in reversed(lines):
            axes.plot(
                *zip(*line.points, strict=True),
                color=line.colour,
                linewidth=0.8 if line.is_faint else 1.8,
                zorder=1.9 if line.is_faint else 2,
                alpha=0.45 if line.is_faint else 1,
                marker="o" if len(set(line.points)) == 1 else "",
            )
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10], integer=not from_zero))
        if from_zero:
            axes.set(xlim=(0, None), ylim=(0, None))

    legend = {line.name: line.colour for line in lines}
    return [Plot(caption, (5.4, 3.3), draw, legend)] if lines else []


def factor_chart(
    caption: str, key: str, values: Sequence[str], by_split: dict[str, list[MeanStd]]
) -> Plot:
    """AUC at each value of one key. Only numbers are joined by a line."""

    def draw(axes: Axes) -> None:
        for colour, places, means, errors in _series(by_split, shift=0.05):
            axes.errorbar(places, means, errors, fmt="o", color=colour, markersize=4)
            joined = [i for i, x in enumerate(places) if values[round(x)].lstrip("-")[:1].isdigit()]
            axes.plot([places[i] for i in joined], [means[i] for i in joined], color=colour)
        names = [_shortened(value, 18) for value in values]
        axes.set_xticks(range(len(values)), names)
        if sum(map(len, names)) > 30:
            axes.set_xticks(range(len(values)), names, rotation=25, ha="right")
        axes.set(xlabel=_shortened(key, 40), ylabel="AUC", xlim=(-0.4, len(values) - 0.6))

    return Plot(caption, (3.6, 2.5), draw, SPLIT_COLOURS)


def ranking_chart(caption: str, names: Sequence[str], by_split: dict[str, list[MeanStd]]) -> Plot:
    def draw(axes: Axes) -> None:
        for colour, places, means, errors in _series(by_split, shift=0.13):
            axes.errorbar(means, places, xerr=errors, fmt="o", color=colour, markersize=4)
        axes.set_yticks(range(len(names)), [_shortened(name, 48) for name in names])
        axes.set(xlabel="AUC", ylim=(len(names) - 0.5, -0.5))

    return Plot(caption, (7, 0.7 + 0.22 * len(names)), draw, SPLIT_COLOURS)


def _series(by_split: dict[str, list[MeanStd]], shift: float) -> Iterator[tuple[Any, ...]]:
    """Each split's colour, places, means and errors, where defined. `shift` sets the two apart."""
    for side, (split, spreads) in zip((-shift, shift), by_split.items(), strict=True):
        kept = [(i + side, s.mean, s.std or 0) for i, s in enumerate(spreads) if s.mean is not None]
        if kept:
            yield SPLIT_COLOURS[split], *zip(*kept, strict=True)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
