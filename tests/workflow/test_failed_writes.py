"""A write that fails names the cause, keeps the old file and leaves nothing behind."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twinreg as tr

# A limit on the size of files fails a write as a full disk does.
FULL_DISK = """
import resource, signal, sys, numpy as np, twinreg as tr
table = np.random.default_rng(0).normal(size=(200, 61))
post = tr.Regression(table[:, 1:], table[:, 0]).solve()
post.save("first.nc")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for limit in (100, 3000, 20000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    try:
        post.save("fit.nc")
    except tr.InputError as error:
        print(error)
"""


def test_a_full_disk(tmp_path):
    (tmp_path / "fit.nc").write_text("old")
    run = subprocess.run(
        [sys.executable, "-B", "-c", FULL_DISK], cwd=tmp_path, capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout == "Cannot write 'fit.nc': File too large.\n" * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first.nc", "fit.nc"]
    assert (tmp_path / "fit.nc").read_text() == "old"


def test_a_read_only_disk(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    post = tr.Regression(np.arange(5.0), [1, 3, 2, 5, 4]).solve()
    for call in ("touch", "unlink"):
        monkeypatch.setattr(Path, call, refuse)
    with pytest.raises(tr.InputError, match="Read-only file system"):
        post.save(tmp_path / "fit.nc")


def test_a_read_only_file_is_kept(tmp_path, monkeypatch):
    (tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # A superuser may write anything.
    with pytest.raises(tr.InputError, match="read-only"):
        tr.Regression(np.arange(5.0), [1, 3, 2, 5, 4]).solve().save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").read_text() == "old"
