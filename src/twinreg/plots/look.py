"""The style that every plot shares, set on its own axes."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from twinreg.common.errors import InputError

# Okabe and Ito's colours, which stay distinct in every common form of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
BLUE, RED, GREEN, ORANGE, PINK, SKY = COLOURS
GREY, INK = "#8A8F98", "#30343A"
MARKERS = "os^Dv<"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8}  # For a reference line, as at 0.
MAX_NAMED = 40  # Past this many rows, a plot runs left to right and does not name them all.
_MAX_VECTOR_POINTS = 400


def colour(k: int) -> str:
    return COLOURS[k % len(COLOURS)]


def figure(size: tuple[float, float]) -> Figure:
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 3.8)) -> Axes:
    """`ax`, or those of a new figure."""
    if ax is None:
        ax = figure(size).add_subplot()
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not {ax!r:.60}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def require(value: Any, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise InputError(f"This plot takes {wanted}, not a {type(value).__name__}.")


def text(value: object, most: int = 40) -> str:
    """A user's name as a label: on one line, cut in the middle, and never read as mathematics."""
    words = " ".join("".join(c if c.isprintable() else " " for c in str(value)).split())
    if len(words) > most:
        words = f"{words[: most // 2]}…{words[1 - most // 2 :]}"
    return words.replace("$", r"\$")


def number(value: float) -> str:
    """Three digits, and 6220 in place of 6.22e+03."""
    return f"{float(f'{value:.3g}'):g}"


def legend(ax: Axes, **options: Any) -> None:
    """A legend of everything labelled on these axes, with each label once."""
    entries = {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    if entries:
        style: dict[str, Any] = {"fontsize": "small", "framealpha": 0.75, "edgecolor": "none"}
        ax.legend(entries.values(), entries, **style | options)


def legend_below(ax: Axes) -> None:
    """For contours and vertical lines, which can pass through any corner of the axes."""
    legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, columnspacing=1)


def entry(name: object) -> str:
    """A user's name for a legend, which would hide one that starts with an underscore."""
    return f" {text(name)}" if str(name).startswith("_") else text(name)


def points(ax: Axes, x: Any, y: Any, colour: str = INK, *, total: int = 0, **options: Any) -> None:
    """A scatter that fades with more points. `total` counts them, if others will be added."""
    total = total or len(y)
    few = total <= _MAX_VECTOR_POINTS
    size, alpha = (16, 0.8) if total <= 60 else (10, 0.45) if few else (5, 0.3)
    style: dict[str, Any] = {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": not few}
    ax.scatter(x, y, color=colour, **style | options)


def dated(ax: Axes) -> None:
    """Read x as days since 1970."""
    ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def rows_of(ax: Axes, names: Sequence[object], most: int = 40) -> None:
    """One named row for each of 0, 1, 2, …, from the top down."""
    ax.set_yticks(range(len(names)), [text(name, most) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
