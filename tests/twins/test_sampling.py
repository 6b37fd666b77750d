"""NUTS on the PyMC twin against the analytic twin."""

import signal

import numpy as np
import pandas as pd
import pytest
from twins.variants import EXACT, VARIANTS, X, Y, regression

import twinreg as tr
from twinreg.models.sampler import nuts

# Each textbook model is compiled afresh, so a few stand for all. Every variant's textbook density
# is held against the sampled one by `check`.
TEXTBOOK = ["flat, heavy tails", "weak, odd units", "laplace, wide, learned"]


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, "summary") for name in VARIANTS] + [(name, "textbook") for name in TEXTBOOK],
)
def test_the_twins_agree(name, form):
    result = regression(name).check(form=form)
    assert result.ok, result
    assert result.density_gap is not None
    assert result.divergences == 0


def test_spectra_with_more_columns_than_rows_sample_without_divergences(reference):
    table = pd.read_csv(reference / "everyday" / "gasoline_nir.csv")
    result = tr.Regression("octane ~ .", table, prior=tr.Normal.learned()).check()
    assert result.ok, result
    assert result.divergences == 0
    assert (result.table["statistic"] == "correlation").sum() == 402 * 401 // 2


def test_rows_that_changed_after_the_fit_fail_the_check():
    y = Y.copy()
    reg = tr.Regression(X, y)
    reg.data.rows.y.flags.writeable = True
    reg.data.rows.y[7] += 0.01
    result = reg.check()
    assert result.worst_z < result.threshold
    assert not result.ok
    assert "raw rows" in result.verdict


def test_a_source_that_is_read_once_can_be_sampled_and_checked():
    table = pd.DataFrame({"x": X[:, 0], "y": Y})
    reg = tr.Regression("y ~ x", iter([table[:25], table[25:]]))
    assert "log_likelihood" not in reg.sample().children
    result = reg.check()
    assert result.ok
    assert result.density_gap is None
    with pytest.raises(tr.InputError, match="only once"):
        reg.to_pymc()


def test_the_rows_of_a_stream_are_checked_chunk_by_chunk():
    table = pd.DataFrame({"x": X[:, 0], "y": Y})
    result = tr.Regression("y ~ x", [table[:25], table[25:26], table[26:]]).check()
    assert result.ok
    assert result.density_gap is not None


def test_the_seed_fixes_the_draws_and_nothing_is_printed(capfd):
    reg = regression("weak")
    first, again, other = (reg.sample(draws=50, chains=3, seed=s).posterior for s in (1, 1, 2))
    assert first["beta"].shape == (3, 50, 4)
    assert first.equals(again)
    assert not first.equals(other)
    assert capfd.readouterr() == ("", "")


def test_the_draws_do_not_depend_on_units():
    plain = tr.Regression(X, Y).sample().posterior["sigma"]
    rescaled = tr.Regression(X * 2.0**-40, Y * 2.0**40).sample().posterior["sigma"]
    assert float(rescaled.mean()) / 2**40 == pytest.approx(
        float(plain.mean()), abs=5 * float(plain.std()) / 2000**0.5
    )


def test_one_compiled_model_serves_other_sizes_and_priors():
    regression("flat").sample(draws=10)
    compiled = len(nuts._compiled)
    regression("normal, wide, learned").sample(draws=10)
    assert len(nuts._compiled) == compiled


@pytest.mark.parametrize("name", ["weak", "normal, wide, learned"])
def test_a_small_check_does_without_nutpies_compiler(name, monkeypatch):
    monkeypatch.delattr(nuts, "_compile")
    assert regression(name).check().ok


def test_a_short_run_is_too_poor_to_tell():
    result = regression("weak").check(draws=30)
    assert not result.ok
    assert "too poor" in result.verdict


def test_a_run_that_is_too_short_is_repeated_unless_its_length_was_given(monkeypatch):
    reg = regression("weak")
    short = reg.check()
    monkeypatch.setattr("twinreg.workflow.twin_check.sampling.MIN_ESS", 1.5 * short.ess)
    longer = reg.check()
    assert longer.draws == pytest.approx(3 * short.draws, abs=4)
    assert longer.ok
    assert longer.ess > 1.5 * short.ess
    assert reg.check(draws=1000).draws == short.draws


def test_an_interrupt_is_not_swallowed():
    reg = regression("weak")
    reg.sample(draws=10)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            reg.sample(draws=200_000, groups=())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 0},
        {"tune": 10**9},
        {"chains": 1.5},
        {"tune": -1},
        {"seed": -1},
        {"form": "x"},
        {"groups": 3},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(tr.InputError, match=next(iter(options))):
        regression("weak").sample(**options)


@pytest.mark.parametrize("call", ["sample", "to_pymc", "check"])
def test_an_exact_fit_is_refused(call):
    with pytest.warns(tr.TwinregWarning, match="exact"):
        reg = tr.Regression(*EXACT, prior=tr.Flat())
    with pytest.raises(tr.InputError, match="exact"):
        getattr(reg, call)()


def test_a_constant_column_keeps_its_laplace_prior():
    reg = tr.Regression(np.ones((len(Y), 1)), Y, prior=tr.Laplace(2.0), sigma=1.0)
    slope = reg.sample().posterior["beta"].sel(coef="x0")
    assert float(abs(slope).mean()) == pytest.approx(2.0, abs=5 * 2.0 / 1000**0.5)


def test_draws_visit_both_modes_of_a_conflict():
    reg = regression("normal, two modes")
    slope = reg.sample().posterior["beta"].sel(coef="x0")
    assert ((slope > 7).mean("draw") > 0.02).all()
    assert ((slope < 4).mean("draw") > 0.02).all()


def test_two_modes_under_a_laplace_prior_are_warned_of():
    reg = tr.Regression(X, Y + 215 * X[:, 1], prior=tr.Laplace(1.0))
    with pytest.warns(tr.TwinregWarning, match="conflict"):
        reg.sample(draws=10)
