"""Writing a file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from twinreg.common.errors import InputError

type PathLike = str | os.PathLike[str]


def destination(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Where to write, if that is possible and would not destroy or add to one of the `inputs`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of a file to write, not {path!r:.60}.")
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{os.fspath(path)!r} is a folder or a device: name a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {os.fspath(path)!r}: its folder does not exist.")
    for source in (Path(source).expanduser().resolve() for source in inputs):
        in_folder = source in target.parents and (target.exists() or target.suffix == ".parquet")
        if in_folder or (target.exists() and source.exists() and target.samefile(source)):
            raise InputError(f"{os.fspath(path)!r} is an input: choose another name to write to.")
    return target


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """A scratch file that takes the place of `path` if the block ends well, and else vanishes."""
    target = destination(path, inputs)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        scratch.touch()
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.") from error
    finally:
        scratch.unlink(missing_ok=True)
