"""What variables and dimensions are called, in the PyMC model and in a DataTree alike."""

import hashlib
import re
from typing import NamedTuple

from twinreg.problem.priors.groups import Grouping

# netCDF forbids a slash, a control character and a last space. PyMC reserves :: and a last __.
_RESERVED = re.compile(r"[%/\x00-\x1f\x7f]|:(?=:|$)|[ _]$")
_MAX_BYTES = 200


def variable_name(name: str) -> str:
    """The name with reserved characters as %XX. A very long one is cut, and ends in its hash."""
    text = _RESERVED.sub(lambda found: f"%{ord(found[0]):02X}", name).encode()
    if len(text) > _MAX_BYTES:
        text = text[: _MAX_BYTES - 9] + b"#" + hashlib.sha256(text).hexdigest()[:8].encode()
    return text.decode(errors="ignore")


class FactorNames(NamedTuple):
    """For a grouping factor g: `effects_g` over `level_g` and `column_g`; `index_g` and `Z_g`."""

    effects: str
    level: str
    column: str
    level_index: str
    Z: str

    @staticmethod
    def of(grouping: Grouping) -> "FactorNames":
        kinds = ("effects", "level", "column", "index", "Z")
        return FactorNames(*(variable_name(f"{kind}_{grouping.name}") for kind in kinds))

    def coords(self, grouping: Grouping) -> dict[str, list[str]]:
        return {self.level: list(grouping.levels), self.column: list(grouping.columns)}
