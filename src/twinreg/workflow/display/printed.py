"""Results that print as a heading, some facts and a table, in a terminal and in a notebook."""

from abc import ABC, abstractmethod

import pandas as pd

from twinreg.common.errors import one_line
from twinreg.workflow.display.facts import (
    MAX_ROWS_SHOWN,
    Facts,
    fact_lines,
    fact_table,
    html_block,
    table_text,
)

_STYLE = {"float_format": "{:.6g}".format, "max_rows": MAX_ROWS_SHOWN}


class Printed(ABC):
    @abstractmethod
    def _shown(self) -> tuple[str, Facts, pd.DataFrame]: ...

    def __repr__(self) -> str:
        heading, facts, table = self._shown()
        text = f"{one_line(heading)}\n{fact_lines(facts)}"
        return f"{text}\n\n{table_text(table, col_space=8, **_STYLE)}" if len(table) else text

    def _repr_html_(self) -> str:
        heading, facts, table = self._shown()
        return html_block(heading, [fact_table(facts), table.to_html(border=0, **_STYLE)], [])
