"""Results for other programs: JSON, and tables as files."""

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinreg.common.errors import InputError
from twinreg.common.files import replacing

if TYPE_CHECKING:
    import pandas as pd

    from twinreg.analytic.marginals import Marginal
    from twinreg.posterior import Posterior


def print_json(result: Any) -> None:
    """Strict JSON, in which a number that is not finite is null."""
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def posterior_json(post: "Posterior", prob: float) -> dict[str, Any]:
    def marginal(of: "Marginal") -> dict[str, float]:
        lower, upper = of.interval(prob)
        centre = {"mean": of.mean(), "sd": of.std(), "median": of.median()}
        return centre | {"lower": lower, "upper": upper}

    problem = post.problem
    return {
        "formula": post.design.formula,
        "n": problem.stats.n,
        "dropped": post.model.dropped.to_json(),
        "priors": {
            "prior": repr(post.model.prior),
            "intercept": repr(post.model.stated.intercept),
            "sigma": repr(post.model.stated.sigma),
        },
        "method": post.method,
        "prob": prob,
        "coefficients": post.summary(prob).assign(mcse=post.solution.mcse).to_dict("index"),
        "sigma": marginal(post.sigma),
        "scale": None if post.scale is None else marginal(post.scale),
        "hyperparameters": post.hyperparameters(prob).to_dict("index"),
        "log_evidence": post.solution.log_evidence,
        "log_evidence_se": post.log_evidence_se,
        "notes": post.model.notes,
    }


def write_table(parts: Iterable["pd.DataFrame"], path: Path | None) -> None:
    """As CSV, or as Parquet if the name says so, a piece at a time. None is standard output."""
    if path is None:
        _write_csv(parts, sys.stdout)
    elif path.suffix.lower() == ".parquet":
        with replacing(path) as scratch:
            _write_parquet(parts, scratch)
    elif path.suffix.lower() == ".csv":
        with replacing(path) as scratch, scratch.open("w", newline="") as file:
            _write_csv(parts, file)
    else:
        raise InputError(f"--output must end in .csv or .parquet, not {path.name!r}.")


def _write_csv(parts: Iterable["pd.DataFrame"], file: Any) -> None:
    import pyarrow as pa
    from pyarrow import csv

    # Arrow formats numbers many times faster than pandas.
    for count, part in enumerate(parts):
        if count == 0:
            print(",".join(part.columns), file=file)
        text = pa.BufferOutputStream()
        table = pa.Table.from_pandas(part, preserve_index=False)
        csv.write_csv(table, text, csv.WriteOptions(include_header=False))
        file.write(text.getvalue().to_pybytes().decode())


def _write_parquet(parts: Iterable["pd.DataFrame"], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
