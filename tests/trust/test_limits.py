"""Limits, Ctrl-C and a read-only install, each in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import twinreg as tr
from verification.limits import LIMITS, LONG_WORK

ROOT = Path(__file__).parents[2]


def run(*arguments, cwd=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(("part", "jobs"), [("refusals", LIMITS), ("interruptions", LONG_WORK)])
def test_limits_refuse_under_a_cap_and_long_work_can_be_stopped(part, jobs):
    assert [line.split(":")[0] for line in run("-m", "verification.limits", part)] == list(jobs)


def test_an_install_that_cannot_be_written_to_still_runs(tmp_path):
    """A file stands where each cache folder would go, which stops even a superuser."""
    package = tmp_path / "twinreg"
    shutil.copytree(Path(tr.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    before = sorted(tmp_path.rglob("*"))
    script = """
import sys, numpy as np, twinreg as tr
x = np.arange(20.0)[:, None] ** np.arange(1, 6)
post = tr.Regression(x, x.sum(axis=1) + np.cos(x[:, 0] ** 2) / 1e6, prior=tr.Flat()).solve()
print(sys.modules["twinreg.problem.stats.compensated"].__file__, post.mean.item(-1), sep="\\n")
"""
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{package}/__pycache__")
    kernel, slope = run("-c", script, cwd=tmp_path, **nowhere)
    assert Path(kernel).is_relative_to(package)
    assert float(slope) == pytest.approx(1)
    assert sorted(tmp_path.rglob("*")) == before
