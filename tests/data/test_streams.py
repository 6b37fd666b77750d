import tracemalloc

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from twinreg.common import progress
from twinreg.common.errors import InputError, TwinregWarning
from twinreg.formula.new_rows import encode
from twinreg.formula.transforms import quantiles
from twinreg.tables.dropped import Dropped
from twinreg.tables.sources import delimited, parquet, source
from twinreg.workflow.data import dataset
from twinreg.workflow.data.dataset import Dataset

FORMULA = "log(y) ~ a*scale(x) + bs(z, df=5) + poly(log(w), 2) + rbf(x, centers=3) + C(k)"


@pytest.fixture
def table(frame):
    """Sorted, so that levels come late, after rows in which the category is missing."""
    frame.loc[:24, "a"] = None
    return frame.sort_values(["a", "x"], ascending=False, na_position="first", ignore_index=True)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_CELLS", 16)
    monkeypatch.setattr(parquet, "SMALL_CELLS", 0)
    monkeypatch.setattr(parquet, "_PARTITION_CELLS", 1)
    monkeypatch.setattr(delimited, "SMALL_BYTES", 1000)
    monkeypatch.setattr(delimited, "SEGMENT_CHARACTERS", 1000)


@pytest.mark.parametrize("part", ["stats", "chunks"])
def test_a_late_fault_takes_the_progress_bar_down(part, small_chunks, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", -1)
    path, rows = tmp_path / "late.csv", "1.5,2.5\n2.5,4.5\n" * 300
    path.write_text(f"x,y\n{rows}1.5,oops\n{rows}")
    with pytest.raises(InputError) as kept:  # As a notebook keeps its last error.
        data = Dataset.open("y ~ x", path)
        _ = data.stats if part == "stats" else list(data.chunks())
    assert "'oops' in row 602" in str(kept.value)
    assert progress._display is None


def split(table, size=20):
    return [table[start : start + size] for start in range(0, len(table), size)]


def stream(kind, table, folder):
    match kind:
        case "list":
            return [table[:0], *split(table)]
        case "function":
            return lambda: map(pl.from_pandas, split(table))
        case "dask":
            return dd.from_pandas(table, npartitions=11)
        case "csv":
            table.to_csv(folder / "table.csv", index=False)
            return folder / "table.csv"
        case "parquet":
            table.to_parquet(folder / "table.parquet", row_group_size=25)
            return folder / "table.parquet"
    for number, part in enumerate(split(table, 10)):
        part.to_parquet(folder / f"part.{number}.parquet")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.mark.parametrize("kind", ["list", "function", "dask", "csv", "parquet", "folder"])
def test_a_stream_equals_the_table_in_memory(kind, table, tmp_path, request, assert_stats_match):
    whole = Dataset.open(FORMULA, table.dropna(), weights="w")
    request.getfixturevalue("small_chunks")
    rows = stream(kind, table, tmp_path)
    with pytest.warns(TwinregWarning, match="Dropped 25 of 120") as caught:
        data = Dataset.open(FORMULA, rows, weights="w")
    assert len(caught) == 1
    assert not data.in_memory
    assert data.design.names == whole.design.names
    assert data.dropped == Dropped(25, {"a": 25})
    assert_stats_match(data.stats, whole.rows.H, whole.rows.y, whole.rows.weights)
    assert_allclose(data.rows.H, whole.rows.H, atol=1e-12)
    assert data.rows.positions.tolist() == list(range(25, 120))
    assert_allclose(data.sample_frame(7).x, whole.sample_frame(7).x)
    new = list(encode(data.design, rows))
    assert_allclose(np.vstack([part.H for part in new])[25:], whole.rows.H, atol=1e-12)
    assert [label for part in new for label in part.index] == list(range(120))


def test_plain_parquet_is_read_once(frame, tmp_path, small_chunks, monkeypatch, assert_stats_match):
    path, read, convert = stream("parquet", frame, tmp_path), [], parquet._frame
    monkeypatch.setattr(parquet, "_frame", lambda batch: read.append(len(batch)) or convert(batch))
    data = Dataset.open("y ~ x + z", path, weights=frame.w)
    assert_stats_match(data.stats, frame[["x", "z"]], frame.y, frame.w)
    assert data.dropped == Dropped()
    assert sum(read[1:]) == len(frame)  # The first batch is looked at for its kinds.
    assert data.paths == (path,)


def test_gaps_in_plain_parquet_are_found(frame, tmp_path, small_chunks, assert_stats_match):
    frame.loc[30, "x"], frame.loc[100:, "y"] = np.nan, np.nan
    data, kept = Dataset.open("y ~ x", stream("parquet", frame, tmp_path)), frame.dropna()
    with pytest.warns(TwinregWarning, match="'y' is missing in 20, 'x' in 1"):
        assert_stats_match(data.stats, kept.x, kept.y)


def test_folder_names_are_columns(frame, tmp_path, assert_stats_match):
    frame.to_parquet(tmp_path, partition_cols=["b", "k"])
    H = np.column_stack([frame.b == "yes", frame.k])
    assert_stats_match(Dataset.open("y ~ b + k", tmp_path).stats, H, frame.y)


def test_an_iterator_serves_for_one_pass(frame, assert_stats_match):
    data = Dataset.open("y ~ log(x) + C(b, levels=['no', 'yes'])", iter(split(frame)))
    H = np.column_stack([np.log(frame.x), frame.b == "yes"])
    assert not data.repeatable
    assert_stats_match(data.stats, H, frame.y)
    assert_allclose(np.vstack([new.H for new in encode(data.design, iter(split(frame)))]), H)
    with pytest.raises(InputError, match="only once"):
        list(data.chunks())


@pytest.mark.parametrize("term", ["a", "scale(x)", "bs(x, df=4)"])
def test_an_iterator_is_refused_for_two_passes_before_it_is_used_up(term, frame):
    frames = iter(split(frame))
    with pytest.raises(InputError, match=r"only once.*Pass a list of frames"):
        Dataset.open(f"y ~ {term}", frames)
    assert len(list(frames)) == 5


def test_a_source_that_changes_between_passes_is_refused(frame):
    frames = iter(split(frame))
    with pytest.raises(InputError, match="same rows each time"):
        _ = Dataset.open("y ~ a", lambda: frames).stats


def test_faults_in_a_later_chunk_are_named(frame):
    first, second = split(frame, 60)
    with pytest.raises(InputError, match="Frame 2 has no column 'x'"):
        _ = Dataset.open("y ~ x", [first, second.drop(columns="x")]).stats
    with pytest.raises(InputError, match="'x' holds 'oops' in row 60"):
        _ = Dataset.open("y ~ x", [first, second.assign(x="oops")]).stats
    with pytest.raises(InputError, match="'x' holds 'oops' in row 0, which is not a number"):
        _ = Dataset.open("y ~ x", [first[:1].assign(x="oops"), second]).stats
    for count in (119, 121):
        with pytest.raises(InputError, match=f"{count} weights"):
            _ = Dataset.open("y ~ x", [first, second], weights=np.ones(count)).stats


def test_memory_does_not_grow_with_the_rows():
    part = pd.DataFrame(np.random.default_rng(0).random((20_000, 3)), columns=["y", "x", "z"])

    def peak(count):
        tracemalloc.start()
        data = Dataset.open("y ~ scale(x) + bs(z, df=5)", lambda: (part + j for j in range(count)))
        assert data.stats.n == count * len(part)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(64) < 2 * peak(8)


@pytest.mark.parametrize("ties", [False, True])
def test_knots_are_exact_quantiles_however_few_values_are_held(ties, monkeypatch):
    monkeypatch.setattr(quantiles, "MAX_BINS", 256)
    rng = np.random.default_rng(0)
    x = rng.standard_cauchy(20_000) * (rng.random(20_000) > 0.3 * ties)
    design = Dataset.open("y ~ bs(x, df=9)", split(pd.DataFrame({"x": x, "y": x}), 3000)).design
    expected = np.quantile(x, np.arange(1, 7) / 7)
    assert_allclose(design.states["bs(x, df=9)"]["knots"], expected, rtol=1e-11)


def test_a_large_expansion_of_a_frame_is_made_in_chunks(
    frame, small_chunks, monkeypatch, assert_stats_match
):
    whole = Dataset.open(FORMULA, frame).rows
    monkeypatch.setattr(dataset, "_MAX_EXPANDED_CELLS", 100)
    data = Dataset.open(FORMULA, frame)
    assert len(list(data.chunks())) > 1
    assert_stats_match(data.stats, whole.H, whole.y)


@pytest.mark.parametrize("shuffled", [False, True])
def test_dask_computes_a_shared_graph_once(shuffled, frame):
    calls = []

    def counted(part):
        calls.append(len(part))
        return part

    rows = dd.from_pandas(frame, npartitions=12).map_partitions(counted, meta=frame[:0])
    rows = rows.shuffle("k") if shuffled else rows
    with dask.config.set(scheduler="synchronous"):
        data = Dataset.open("y ~ x", rows)
        assert data.stats.n == len(data.rows) == 120
    # Independent partitions are not held: the first is computed to look at, and all at each pass.
    assert len(calls) == (12 if shuffled else 1 + 2 * 12)


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    ) as running:
        yield running


@pytest.mark.parametrize("kind", ["folder", "csv"])
def test_a_schedulers_workers_read_a_path(
    kind, frame, tmp_path, cluster, monkeypatch, assert_stats_match
):
    path, whole = stream(kind, frame, tmp_path), Dataset.open("y ~ a*scale(x)", frame).rows
    for module, name in ((parquet, "_frame"), (delimited, "_blank_rows")):
        monkeypatch.delattr(module, name)  # This process can now read no rows.
    data = Dataset.open("y ~ a*scale(x)", path, scheduler=cluster.scheduler_address)
    assert_stats_match(data.stats, whole.H, whole.y)
    with pytest.raises(InputError, match="not a finite number"):
        _ = Dataset.open("y ~ log(z)", path, scheduler=cluster.scheduler_address).stats


def test_the_answer_survives_a_worker_that_ends_midway(
    frame, tmp_path, cluster, assert_stats_match
):
    marker = tmp_path / "ended"

    def end_own_worker_once(partition):
        import os

        if 70 in partition.index and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return partition

    rows = dd.from_pandas(frame, npartitions=12).map_partitions(end_own_worker_once, meta=frame[:0])
    with distributed.Client(cluster):
        data = Dataset.open("y ~ x + z", rows, weights="w")
        assert not marker.exists()
        assert_stats_match(data.stats, frame[["x", "z"]], frame.y, frame.w)
    assert marker.exists()
