"""Atomic file writes."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from twinreg.common.errors import InputError

type PathLike = str | os.PathLike[str]


def destination(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """The resolved path. Refuses one that cannot be written, or would alter one of `inputs`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of a file to write, not {path!r:.60}.")
    target = Path(path).expanduser().resolve()
    with _as_input_error(path):
        if target.exists() and not target.is_file():
            raise InputError(f"{os.fspath(path)!r} is a folder or a device: name a file to write.")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {os.fspath(path)!r}: its folder does not exist.")
        if not os.access(target if target.exists() else target.parent, os.W_OK):
            raise InputError(f"Cannot write {os.fspath(path)!r}: it is read-only.")
    for source in (Path(source).expanduser().resolve() for source in inputs):
        in_folder = source in target.parents and (target.exists() or target.suffix == ".parquet")
        if in_folder or (target.exists() and source.exists() and target.samefile(source)):
            raise InputError(f"{os.fspath(path)!r} is an input: choose another name to write to.")
    return target


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """A temporary file that replaces `path` if the block succeeds, and is deleted otherwise."""
    target = destination(path, inputs)
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    with _as_input_error(path):
        temporary.touch()
        try:
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _as_input_error(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.") from error
