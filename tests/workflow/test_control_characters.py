"""Names and levels are escaped for a terminal, and kept as they are in data."""

import json
import unicodedata

import numpy as np
import pandas as pd
import pytest

import twinreg as tr
from twinreg.cli import main
from twinreg.common.errors import warn

NAME, SHOWN = "a\x1b[2J\x07\x9b\u202e\rµ", r"a\x1b[2J\x07\x9b\u202e\rµ"
FORMULA = f"y ~ `{NAME}` + g"


@pytest.fixture
def table():
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    return pd.DataFrame({NAME: x, "y": y, "g": [f"{NAME}1", f"{NAME}\n2"] * 20})


def assert_escaped(text):
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Cf")} <= {"\n"}
    assert SHOWN in text


def test_printed_results(table):
    regression = tr.Regression(FORMULA, table)
    post, found = regression.solve(), tr.cross_validate(FORMULA, table)
    agreement = tr.agree(post, post.to_datatree(groups=()))
    for result in (regression, post, found, found.fit, agreement):
        assert_escaped(repr(result))
    assert post.summary().index[1] == NAME
    assert NAME in agreement.table["of"].tolist()
    for result in (post, found.fit):
        lines = repr(result).split("\n\n")[1].splitlines()
        assert len(lines) >= 4
        assert len({len(line) for line in lines}) == 1


def test_warnings_and_errors():
    with pytest.warns(tr.TwinregWarning) as caught:
        warn(NAME)
    assert str(caught[0].message) == str(tr.InputError(NAME)) == SHOWN


def test_the_command_line(table, tmp_path, capsys):
    path = str(tmp_path / "table.parquet")
    table.assign(**{NAME: table[NAME].shift()}).to_parquet(path)
    for arguments in (
        ["fit", path, FORMULA],
        ["cv", path, FORMULA],
        ["compare", path, FORMULA, "y ~ g"],
        ["fit", path, FORMULA, f"--{NAME}"],
    ):
        main(arguments)
        assert_escaped("".join(capsys.readouterr()))
    main(["fit", path, FORMULA, "--json"])
    assert NAME in json.loads(capsys.readouterr().out)["coefficients"]
