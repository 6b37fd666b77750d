"""The measured part of docs/performance.md."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent.parent / "docs"
PACKAGES = "twinreg numpy scipy numba pyarrow scikit-learn statsmodels pymc nutpie bambi"
_VERDICTS = {True: "yes", False: "**no**", None: "the peer did not converge"}
HEADER = (
    "| job | peer | times faster | twinreg: cold, warm, peak | peer: cold, warm, peak "
    "| answers agree |\n|---|---|--:|---|---|---|"
)


def times(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.1f}" if ratio >= 10 else f"{ratio:.2f}"


def seconds(value: float) -> str:
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def table_row(row: dict[str, Any]) -> str:
    sides = [
        f"{seconds(cold)}, {seconds(warm)}, {peak:,.0f} MB"
        for cold, warm, peak in (row["ours"], row["theirs"])
    ]
    ratio = f"**{times(row['ratio'])}**"
    cells = [row["job"], row["peer"], ratio, *sides]
    return "| " + " | ".join([*cells, _VERDICTS[row["agree"]]]) + " |"


def machine() -> str:
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_info

    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    packages = ", ".join(f"{package} {version(package)}" for package in PACKAGES.split())
    return (
        f"Measured on {os.cpu_count()} cores of {name[1] if name else platform.machine()}, with "
        f"{blas['internal_api']} ({blas.get('architecture', 'default')} kernels), "
        f"Python {platform.python_version()}, {packages}."
    )


def chart(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1 + 0.3 * len(rows)), layout="constrained")
    ax, places = figure.subplots(), range(len(rows))
    ratios = [row["ratio"] for row in rows]
    ax.barh(places, [ratio - 1 for ratio in ratios], left=1, color="#2a6f97", height=0.6)
    for place, ratio in zip(places, ratios, strict=True):
        ax.text(1.1 * max(ratio, 1), place, f"{times(ratio)}×", va="center", fontsize=8)
    ax.set_yticks(places, [f"{row['job']} / {row['peer']}" for row in rows], fontsize=8)
    ax.set(xscale="log", xlabel="times faster than the peer", ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlim(min(0.4, 0.8 * min(ratios)), 5 * max(ratios))
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def fill(name: str, text: str) -> None:
    """Replace what stands between the page's two marks of this name."""
    path, mark = DOCS / "performance.md", f"<!-- {name} -->"
    before, _, after = path.read_text().split(mark)
    path.write_text(f"{before}{mark}\n{text}\n{mark}{after}")


def write(rows: list[dict[str, Any]]) -> None:
    chart(rows, DOCS / "images" / "performance.png")
    fill("peers", "\n".join([machine(), "", HEADER, *map(table_row, rows)]))
