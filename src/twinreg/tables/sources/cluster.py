"""Passes on a Dask scheduler. The rows stay on the workers, and only their sums travel."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched, islice
from typing import Any

import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.progress import progress
from twinreg.tables.chunk import Chunk, Notation
from twinreg.tables.options import ReadOptions
from twinreg.tables.sources.source import Advance, Piece, Source, merged

try:
    import dask
    import distributed
except ImportError:
    raise InputError("This needs Dask. Install twinreg[dask].") from None

_BRANCHES = 8
_CONNECT_SECONDS = 10


class _Distributed(Source):
    """A table whose pieces are Dask's delayed values."""

    address: str | None = None

    def parts(self, names: list[str]) -> list[Any]:
        """Delayed pieces."""
        raise NotImplementedError

    def glimpses[T](self, names: list[str], look: Callable[[Chunk], T]) -> Generator[T]:
        with _client(self.address) as client:
            for part in self.parts(names):
                for first, last in ((0, 1), (1, None)):  # One chunk is nearly always enough.
                    task = _task(partial(_look_through, look, first, last), part)
                    yield from task.compute(scheduler=client)

    def fold[T](
        self, names: list[str], work: Callable[[Chunk], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        tasks = [_task(partial(_fold, work, merge), part) for part in self.parts(names)]
        while len(tasks) > 1:
            groups = batched(tasks, _BRANCHES)
            tasks = [_task(partial(merged, merge=merge), list(group)) for group in groups]
        with _client(self.address) as client:
            return _compute(tasks[0], client) if tasks else None


class OnCluster(_Distributed):
    """A path that the workers of a scheduler read. They must see it under the same name."""

    def __init__(self, source: Source, address: str) -> None:
        self.source, self.address = source, address
        self.columns, self.notation = source.columns, source.notation
        self.length, self.size, self.paths = source.length, source.size, source.paths
        self.label_columns = source.label_columns

    def pieces(self, names: list[str]) -> Sequence[Piece]:
        return self.source.pieces(names)

    def parts(self, names: list[str]) -> list[Any]:
        return [dask.delayed(piece, traverse=False) for piece in self.pieces(names)]


class DaskFrame(_Distributed):
    knows_positions = False

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self.frame = frame.rename(columns={c: str(c) for c in frame.columns if c != str(c)})
        self.columns, self.notation = list(self.frame.columns), Notation(options)
        self.address, self.size = options.scheduler, frame.npartitions

    def pieces(self, names: list[str]) -> Sequence[Piece]:
        return [partial(self._fetch, names)]

    def parts(self, names: list[str]) -> list[Any]:
        return [_task(partial(_as_piece, self.notation), p) for p in self._partitions(names)]

    def _partitions(self, names: list[str]) -> list[Any]:
        return self.frame[names].to_delayed()

    def _fetch(self, names: list[str], advance: Advance) -> Iterator[Chunk]:
        """For results with a value for each row, the partitions come here one by one."""
        start = 0
        with _client(self.address) as client:
            for partition in self._partitions(names):
                frame = partition.compute(scheduler=client)
                yield Chunk(frame, self.notation, start)
                start += len(frame)
                advance(1)


def _task(function: Callable[[Any], Any], argument: Any) -> Any:
    return dask.delayed(function, traverse=False)(argument)


def _as_piece(notation: Notation, frame: pd.DataFrame) -> Piece:
    return lambda advance: [Chunk(frame, notation)]


def _look_through[T](look: Callable[[Chunk], T], first: int, last: Any, piece: Piece) -> list[T]:
    return [look(chunk) for chunk in islice(piece(lambda amount: None), first, last)]


def _fold(work: Callable[[Chunk], Any], merge: Callable[[Any, Any], Any], piece: Piece) -> Any:
    return merged(map(work, piece(lambda amount: None)), merge)


def _compute(task: Any, client: Any) -> Any:
    with progress("Reading on the workers") as advance:
        if client is None:
            return task.compute()
        future = client.compute(task)
        while not future.done():
            with suppress(TimeoutError):
                future.result(timeout=0.5)
            advance(0)
        return future.result()


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at this address. None leaves the choice to Dask's settings."""
    if address is None:
        yield None
        return
    try:
        distributed.comm.resolve_address(address)  # A Client with a bad address is slow to close.
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"No Dask scheduler answers at {address!r}: {cause}.") from None
    with client:
        yield client
