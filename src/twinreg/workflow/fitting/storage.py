"""A fit as one netCDF file: the model as JSON, and the sufficient statistics as arrays."""

import hashlib
import io
import json
import math
import os
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.files import PathLike, replacing
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.problem.priors.blocks import SCALE
from twinreg.problem.priors.values import ByName
from twinreg.problem.stated import StatedPriors, prior_classes
from twinreg.problem.stats.by_level import GroupStats
from twinreg.problem.stats.components import NoiseStats
from twinreg.problem.stats.level_scatter import LevelScatter
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import Refinement
from twinreg.tables.dropped import Dropped
from twinreg.workflow.fitting.model import ModelAndData
from twinreg.workflow.fitting.solved import SolvedModel

FORMAT_VERSION = 3
_DIMENSIONS = {"shift": ("column",), "offset": ("column",), "factor": ("row", "column")}
# The arrays of any further statistics, end to end. The JSON has their shapes.
_FURTHER = "further"


def save(post: SolvedModel, path: PathLike) -> None:
    model, stats = post.model, post.problem.stats
    refinement, problem = stats.refinement, post.problem
    found = model.stated.maximises_evidence and SCALE in problem.scale_priors
    further = [
        x for part in (stats.absorbed, stats.groups, stats.noise) if part for x in part.to_arrays()
    ]
    factor = np.zeros((0, stats.p + 1)) if stats.absorbed else stats.factor
    saved = {
        "absorbed": stats.absorbed is not None,
        "shapes": [array.shape for array in further],
        "stated": {f.name: _encode(getattr(model.stated, f.name)) for f in fields(model.stated)},
        "evidence_scale": problem.scale.typical if found else None,
        "seed": post.seed,
        "design": post.design.to_json(),
        "dropped": model.dropped.to_json(),
        "most_leverage": _encode(model.leverage_limit.largest),
        "n": stats.n,
        "sum_log_weights": stats.sum_log_weights,
        "total_weight": stats.total_weight,
        "precision": None if stats.precision is None else stats.precision.tolist(),
        "refinement": refinement and {"coef": refinement.coef.tolist(), "rss": refinement.rss},
    }
    text, arrays = json.dumps(saved, allow_nan=False), [stats.shift, stats.offset, factor]
    arrays.append(np.concatenate([[], *(array.ravel() for array in further)]))
    contents = io.BytesIO()  # HDF5 can crash the process when a write to disk fails.
    with h5netcdf.File(contents, "w") as file:
        file.attrs.update(format="twinreg", format_version=FORMAT_VERSION)
        file.attrs.update(model=text, sha256=_digest(text, arrays))
        file.dimensions = dict(zip(_DIMENSIONS["factor"], factor.shape, strict=True))
        for (name, dimensions), array in zip(_DIMENSIONS.items(), arrays, strict=False):
            file.create_variable(name, dimensions, "<f8", data=array)
        if further:
            file.dimensions["entry"] = len(arrays[-1])
            file.create_variable(_FURTHER, ("entry",), "<f8", data=arrays[-1])
    with replacing(path, model.inputs) as temporary:
        temporary.write_bytes(contents.getvalue())


def read_saved(path: PathLike) -> SolvedModel:
    """The fit that `save` wrote."""
    name = repr(os.fspath(path))
    if not Path(path).expanduser().is_file():
        raise InputError(f"There is no file {name}.")
    try:
        return _rebuild(*_read(Path(path).expanduser()))
    except InputError as error:
        raise InputError(f"Cannot load {name}: {error}") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"Cannot load {name}: it is damaged, or not a saved fit.") from error


def _read(path: Path) -> tuple[dict[str, Any], list[Array]]:
    with h5netcdf.File(path, "r") as file:
        if file.attrs.get("format") != "twinreg":
            raise InputError("it is a netCDF file, but not a fit saved by twinreg.")
        if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"its format version {version} is newer than this release's, {FORMAT_VERSION}. "
                "Upgrade twinreg."
            )
        names = [*_DIMENSIONS, *[_FURTHER] * (_FURTHER in file.variables)]
        if 8 * sum(math.prod(file[name].shape) for name in names) > path.stat().st_size:
            raise InputError("it is damaged: its arrays are larger than the file.")
        text, arrays = str(file.attrs["model"]), [file[name][...] for name in names]
        if file.attrs["sha256"] != _digest(text, arrays):
            raise InputError("it is damaged: its checksum does not match.")
    return json.loads(text), arrays


def _rebuild(saved: dict[str, Any], arrays: list[Array]) -> SolvedModel:
    design, refined = Design.from_json(saved["design"]), saved["refinement"]
    refinement = refined and Refinement(design.intercept, np.array(refined["coef"]), refined["rss"])
    shift, offset, factor, *rest = arrays
    shapes = saved.get("shapes", [])  # Formats 1 and 2 have none.
    pieces = np.split(np.concatenate([[], *rest]), np.cumsum([*map(math.prod, shapes)], dtype=int))
    further = map(np.reshape, pieces, shapes)
    precision = saved.get("precision")  # Format 1 has none.
    stats = SufficientStats(
        saved["n"],
        saved["sum_log_weights"],
        saved["total_weight"],
        shift,
        offset,
        LevelScatter.from_arrays(further) if saved.get("absorbed") else factor,
        refinement,
        precision and np.array(precision, float).reshape(shift.shape),
        GroupStats.from_arrays(further, len(design.groupings)) if design.groupings else None,
        NoiseStats.from_arrays(further, len(design.groupings)) if design.noise_layout else None,
    )
    model = ModelAndData.build(
        StatedPriors.of(**{name: _decode(value) for name, value in saved["stated"].items()}),
        design,
        stats,
        Dropped.from_json(saved["dropped"]),
        found_scale=saved["evidence_scale"],
        most_leverage=_decode(saved["most_leverage"]),
    )
    return SolvedModel(model, int(saved["seed"]))


def _digest(text: str, arrays: list[Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").ravel().data)
    return digest.hexdigest()


def _encode(value: Any) -> Any:
    if is_dataclass(value):
        arguments = {f.name: _encode(getattr(value, f.name)) for f in fields(value)}
        return {"kind": type(value).__name__, **arguments}
    if isinstance(value, ByName):
        return {"by_name": {name: _encode(item) for name, item in value.items()}}
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if isinstance(value, dict):
        items = value.get("by_name", value)
        decoded = {name: _decode(item) for name, item in items.items()}
        return decoded if "by_name" in value else prior_classes()[decoded.pop("kind")](**decoded)
    return float(value) if value in ("inf", "nan") else value
