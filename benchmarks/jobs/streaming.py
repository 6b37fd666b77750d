"""A fit to a file larger than memory, against only reading that file."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.job import Contender, Job

COLUMNS, ROWS_A_GROUP = 20, 1_000_000
SLOPES = np.linspace(-1, 1, COLUMNS)


def groups(count):
    import pyarrow as pa

    rng = np.random.default_rng(1)
    for _ in range(count):
        X = rng.standard_normal((COLUMNS, ROWS_A_GROUP))
        y = 3 + SLOPES @ X + rng.standard_normal(ROWS_A_GROUP)
        yield pa.table({"y": y} | {f"x{j}": x for j, x in enumerate(X)})


def write(path, millions):
    from pyarrow import csv, parquet

    schema, partial_file = next(groups(1)).schema, path.with_suffix(".part")
    open_writer = parquet.ParquetWriter if path.suffix == ".parquet" else csv.CSVWriter
    with open_writer(partial_file, schema) as writer:
        for table in groups(millions):
            writer.write_table(table)
    partial_file.replace(path)


def file_of(millions, suffix):
    """Kept in the temporary folder for later runs. Another process writes it, to spare our peak."""
    path = Path(tempfile.gettempdir()) / f"twinreg-benchmark-{millions}m{suffix}"
    if not path.exists():
        subprocess.run([sys.executable, "-m", __name__, str(path), str(millions)], check=True)
    return str(path)


def twinreg(path):
    import twinreg as tr

    regression = tr.Regression("y ~ .", path)
    table = regression.solve().summary()
    return regression.data.stats.n, table["mean"].to_numpy()[1:], table["sd"].to_numpy()[1:]


def read_parquet(path):
    from pyarrow import parquet

    file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    return sum(map(len, file.iter_batches()))


def read_csv(path):
    from pyarrow import csv

    return sum(map(len, csv.open_csv(path)))


def same_rows_and_true_slopes(ours, rows):
    n, mean, sd = ours
    return n == rows and bool((np.abs(mean - SLOPES) < 5 * sd).all())


def _job(key, kind, millions, read, target=0.5):
    return Job(
        key,
        f"Default posterior from {kind}, {millions * ROWS_A_GROUP:,} × {COLUMNS}",
        partial(file_of, millions, f".{kind.lower()}"),
        Contender("twinreg", twinreg),
        (Contender("pyarrow, only reading", read),),
        target,
        same_rows_and_true_slopes,
    )


JOBS = [
    _job("stream-parquet-tenth", "Parquet", 5, read_parquet),
    _job("stream-parquet", "Parquet", 50, read_parquet),
    _job("stream-csv", "CSV", 2, read_csv, target=0.77),
]

if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]))
