"""The count of rows that a fit leaves out."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Dropped:
    """Rows left out of a fit.

    Attributes:
        incomplete: rows with a missing value.
        by_column: how many of those lack each column. A row may count under several.
        zero_weight: rows of weight 0, complete or not.
    """

    incomplete: int = 0
    by_column: dict[str, int] = field(default_factory=dict)
    zero_weight: int = 0

    def __add__(self, other: "Dropped") -> "Dropped":
        return Dropped(
            self.incomplete + other.incomplete,
            dict(Counter(self.by_column) + Counter(other.by_column)),
            self.zero_weight + other.zero_weight,
        )

    @property
    def total(self) -> int:
        return self.incomplete + self.zero_weight

    def causes(self, most: int = 8) -> str:
        """Such as "'sex' is missing in 11, 'mass' in 2", the commonest first."""
        ranked = sorted(self.by_column.items(), key=lambda item: (-item[1], item[0]))
        words = [f"{name!r} in {count:,}" for name, count in ranked[:most]]
        if ranked:
            words[0] = f"{ranked[0][0]!r} is missing in {ranked[0][1]:,}"
        return ", ".join(words + [f"and {len(ranked) - most:,} more"] * (len(ranked) > most))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Dropped":
        by_column = {str(name): int(count) for name, count in saved["by_column"].items()}
        return Dropped(int(saved["incomplete"]), by_column, int(saved["zero_weight"]))
