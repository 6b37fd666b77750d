"""Typed columns as a pandas frame, for people and for plots."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from twinreg.formula.fit_state import learn_kinds
from twinreg.formula.levels import level_codes, spellings
from twinreg.tables.block import Block, Intake
from twinreg.tables.columns import Kind
from twinreg.tables.dates import as_dates
from twinreg.tables.sources.source import Source


def frame_of(block: Block, kinds: dict[str, Kind], levels: dict[str, list[str]]) -> pd.DataFrame:
    """The block's predictors as floats, dates and text, indexed by source position."""
    frame = pd.DataFrame(block.matrix, columns=list(block.places))
    for name, kind in kinds.items():
        if kind == "date":
            frame[name] = as_dates(block.column(name))
        elif kind != "number" and name in levels:
            codes = level_codes(name, block.column(name), levels[name], block)
            frame[name] = pd.array(levels[name], dtype="str")[codes]
        elif kind != "number":
            frame[name] = pd.array(np.asarray(block.column(name), dtype=object), dtype="str")
    return frame[list(kinds)].set_axis(block.chunk.start + block.chunk_rows)


def typed_frame(source: Source, names: Sequence[str]) -> pd.DataFrame:
    """All the rows of these columns."""
    source.require(names)
    if source.length == 0:
        return pd.DataFrame(columns=list(names))
    if not source.notation.by_hand:
        return pd.concat(chunk.frame[list(names)] for chunk in source.chunks(list(names)))
    kinds = learn_kinds(source, names)
    intake = Intake(kinds)
    frame = pd.concat(
        frame_of(intake.read(chunk), kinds, {}) for chunk in source.chunks(list(names))
    )
    if source.notation.folds_case:
        for name in (name for name, kind in kinds.items() if kind == "text"):
            counts = Counter(frame[name].dropna())
            asked = bool(source.notation.options.case)
            frame[name] = frame[name].map(spellings(name, counts, asked)).astype("str")
    return frame.reset_index(drop=True)
