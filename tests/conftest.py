import os
import shutil
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def core_count(monkeypatch):
    """Two threads on any machine. Under the limit above, threaded code would go untested."""
    monkeypatch.setattr("twinreg.common.threads.cores", lambda: 2)


@pytest.fixture(autouse=True)
def compiled_kernels(monkeypatch):
    """Otherwise the order of the tests would decide which kernels are interpreted."""
    monkeypatch.setattr("twinreg.common.compiled.SECONDS_PER_NUMBER", float("inf"))


@pytest.fixture(scope="session")
def reference():
    """The folder of outside truth: NIST, posteriordb, published results and everyday files."""
    folder = os.environ.get("TWINREG_REFERENCE")
    if not folder:
        pytest.skip("TWINREG_REFERENCE is not set")
    return Path(folder)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TWINREG_NO_SKIPS"):
        report.outcome = "failed"
    return report
