"""Passes on a Dask scheduler. The rows stay on the workers, and only results are sent."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched, islice
from typing import Any

import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.progress import progress
from twinreg.tables.chunk import Chunk
from twinreg.tables.options import ReadOptions
from twinreg.tables.sources.source import Advance, Partition, Source, merged

try:
    import dask
    import distributed
    from dask.optimization import cull
except ImportError:
    raise InputError("This needs Dask. Install twinreg[dask].") from None

_MERGE_FAN_IN = 8
_MAX_REPEATED_WORK = 1.3
_CONNECT_SECONDS = 10


class _Distributed(Source):
    """A table whose partitions are Dask's delayed values."""

    address: str | None = None

    def delayed_partitions(self, names: list[str], client: Any) -> list[Any]:
        """Each `Partition` as a delayed value."""
        raise NotImplementedError

    def peek[T](self, names: list[str], function: Callable[[Chunk], T]) -> Generator[T]:
        with _client(self.address) as client:
            for part in self.delayed_partitions(names, client):
                for first, last in ((0, 1), (1, None)):  # One chunk is nearly always enough.
                    task = _task(partial(_peek, function, first, last), part)
                    yield from task.compute(scheduler=client)

    def map_reduce[T](
        self, names: list[str], compute: Callable[[Chunk], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        with _client(self.address) as client:
            tasks = [
                _task(partial(_map_reduce, compute, merge), part)
                for part in self.delayed_partitions(names, client)
            ]
            while len(tasks) > 1:
                groups = batched(tasks, _MERGE_FAN_IN)
                tasks = [_task(partial(merged, merge=merge), list(group)) for group in groups]
            return _compute(tasks[0], client) if tasks else None


class OnCluster(_Distributed):
    """A path that the workers of a scheduler read. They must see it under the same name."""

    def __init__(self, source: Source, address: str) -> None:
        self.source, self.address = source, address
        self.length, self.size = source.length, source.size
        self.described_as(source)

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        self.source.keeps_blank_rows = self.keeps_blank_rows
        return self.source.partitions(names)

    def delayed_partitions(self, names: list[str], client: Any) -> list[Any]:
        return [dask.delayed(partition, traverse=False) for partition in self.partitions(names)]


class DaskFrame(_Distributed):
    knows_positions = False

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self.frame = frame.rename(columns={c: str(c) for c in frame.columns if c != str(c)})
        self.columns = list(self.frame.columns)
        self._persisted: dict[tuple[str, ...], list[Any]] = {}
        self.address, self.size = options.scheduler, frame.npartitions

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [partial(self._fetch, names)]

    def delayed_partitions(self, names: list[str], client: Any) -> list[Any]:
        return [_task(_as_partition, frame) for frame in self._frames(names, client)]

    def _frames(self, names: list[str], client: Any) -> list[Any]:
        """The partitions, persisted if they share their upstream tasks, as after a shuffle."""
        if tuple(names) in self._persisted:
            return self._persisted[tuple(names)]
        frames = self.frame[names].to_delayed()
        graph = dict(frames[0].dask)
        ends = [frames[0], frames[len(frames) // 2], frames[-1]]
        tasks_each = max(len(cull(graph, [frame.key])[0]) for frame in ends)
        if tasks_each * len(frames) > _MAX_REPEATED_WORK * len(graph):
            frames = list(dask.persist(*frames, scheduler=client))
            if client is None:  # A client of our own closes after the pass, and frees them.
                self._persisted[tuple(names)] = frames
        return frames

    def _fetch(self, names: list[str], advance: Advance) -> Iterator[Chunk]:
        """Bring the partitions to this process one by one, for results with a value per row."""
        start = 0
        with _client(self.address) as client:
            for partition in self._frames(names, client):
                frame = partition.compute(scheduler=client)
                yield Chunk(frame, start)
                start += len(frame)
                advance(1)


def _task(function: Callable[[Any], Any], argument: Any) -> Any:
    return dask.delayed(function, traverse=False)(argument)


def _as_partition(frame: pd.DataFrame) -> Partition:
    return lambda advance: [Chunk(frame)]


def _peek[T](
    function: Callable[[Chunk], T], first: int, last: Any, partition: Partition
) -> list[T]:
    return [function(chunk) for chunk in islice(partition(lambda amount: None), first, last)]


def _map_reduce(
    compute: Callable[[Chunk], Any], merge: Callable[[Any, Any], Any], partition: Partition
) -> Any:
    return merged(map(compute, partition(lambda amount: None)), merge)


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
