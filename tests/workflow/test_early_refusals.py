"""A twin check that cannot be made is refused before any long work."""

import numpy as np
import pandas as pd
import pytest

import twinreg as tr
from twinreg.cli import main

WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3001))).add_prefix("x")
REFUSAL = "at most 3,000 coefficients, not 3,001"


def test_check_and_the_report_refuse_before_they_start(monkeypatch, tmp_path):
    for work in ("twinreg.models.sample", "twinreg.report.page.run_checks"):
        monkeypatch.setattr(work, lambda *_: pytest.fail("The work began."))
    regression = tr.Regression("x0 ~ .", WIDE, prior=tr.Normal(sd=1), sigma=1)
    with pytest.raises(tr.InputError, match=REFUSAL):
        regression.check()
    with pytest.raises(tr.InputError, match=REFUSAL):
        regression.solve().report(tmp_path / "report.html", check=True)


def test_the_command_line_refuses_before_it_prints_or_saves(tmp_path, capsys):
    table, saved = tmp_path / "wide.parquet", tmp_path / "fit.nc"
    WIDE.to_parquet(table)
    assert main(["fit", str(table), "x0 ~ .", "--check", "--save", str(saved)]) == 2
    out, err = capsys.readouterr()
    assert REFUSAL in err
    assert not out
    assert not saved.exists()
