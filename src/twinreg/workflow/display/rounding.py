"""Formatting numbers to the precision that their uncertainty supports."""

import math


def rounded(value: float, uncertainty: float) -> str:
    """`value` down to the second significant digit of `uncertainty`: 2008.13 for ±0.42."""
    if not math.isfinite(value):
        return str(value)
    if not 0 < uncertainty < math.inf:
        return f"{value:.6g}"
    place = math.floor(math.log10(uncertainty)) - 1
    size = math.floor(math.log10(max(abs(value), uncertainty)))
    place = max(place, size - 14)
    if -5 <= size < 9:
        return f"{round(value, -place):z,.{max(0, -place)}f}"
    return f"{value / 10.0**size:z.{size - place}f}e{size:+03d}"


def width_of(lower: float, upper: float) -> float:
    """About one sd, from a 95% interval. It exists however heavy the tails are."""
    return (upper - lower) / 4


def probability(value: float) -> str:
    """A probability to three decimals, but never 0 or 1, which would claim certainty."""
    if math.isnan(value):
        return "nan"
    return ">0.999" if value > 0.999 else "<0.001" if value < 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
