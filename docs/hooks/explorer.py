"""An MkDocs hook that solves every setting of the prior explorer, and writes it into the site."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import twinreg as tr
from twinreg.plots.prior_panels import Panels, panels

FOLDER = Path(__file__).parent
PLACEHOLDER = "<!-- explorer -->"
SIGMA = 0.8
X = np.array([-1.2, -0.7, -0.3, 0.1, 0.6, 1.0, 1.5, 2.0])
Y = np.array([-1.1, 0.7, -0.6, 1.3, 0.5, 2.4, 1.5, 3.0])
SCALES = [float(f"{scale:.2g}") for scale in np.geomspace(0.03, 3, 21)]
# Each prior at a scale, and the rule that gives its penalty.
PRIORS: dict[str, tuple[Callable[[float], Any], str]] = {
    "Gaussian (ridge)": (
        lambda scale: tr.Normal(sd=scale),
        "λ = σ²/α, where α is the scale squared",
    ),
    "Laplace (lasso)": (tr.Laplace, "λ = 2σ²/b, where b is the scale"),
    "Elastic net": (
        lambda scale: tr.ElasticNet(scale=scale, sd=2 * scale),
        "λ₁ = 2σ²/b and λ₂ = σ²/s², where b is the scale and s is twice that",
    ),
}
_OUTLINE_POINTS = 60


def _rounded(values: Any) -> Any:
    return (np.round(values, 3) + 0.0).tolist()


def _curve(x: np.ndarray, y: np.ndarray) -> list[list[float]]:
    return _rounded(np.column_stack([x, y]))


def _outlines(regions: list[np.ndarray], mode: np.ndarray) -> list[Any]:
    """With fewer points, but with every corner: those lie on an axis, or in line with the mode."""
    thinned = []
    for region in regions:
        kept = np.arange(len(region)) % max(1, len(region) // _OUTLINE_POINTS) == 0
        kept |= np.isclose(region, mode).any(axis=1)
        kept[:-1] |= (np.diff(np.sign(region), axis=0) != 0).any(axis=1)
        thinned.append(_rounded(region[kept]))
    return thinned


def _axis(low: float, high: float) -> dict[str, Any]:
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
    return {
        "ends": _rounded([low, high]),
        "ticks": _rounded(ticks[(low <= ticks) & (ticks <= high)]),
    }


def _setting(scale: float, view: Panels) -> dict[str, Any]:
    estimates = {"least squares": view.least_squares, "mode": view.mode, "mean": view.mean}
    lower, upper = (_curve(view.x, edge) for edge in view.band)
    return {
        "scale": f"{scale:g}",
        "penalty": str(view.penalty),
        "table": {
            name: ["exactly 0" if one == 0 else f"{one:.3f}" for one in pair]
            for name, pair in estimates.items()
        },
        "axes": [[_axis(*ends) for ends in panel] for panel in view.limits],
        "density": _curve(view.beta[::2], view.density[::2]),
        "cost": _curve(view.beta[::2], view.cost[::2]),
        "prior": _outlines(view.prior, np.zeros(2)),
        "likelihood": _outlines(view.likelihood, view.least_squares),
        "posterior": _outlines(view.posterior, view.mode),
        "points": {name: _rounded(pair) for name, pair in estimates.items()},
        "band": lower + upper[::-1],
        "lines": {
            "least squares": _curve(view.x, view.least_squares_line),
            "mode": _curve(view.x, view.mode_line),
            "mean": _curve(view.x, view.mean_line),
        },
    }


def widget(scales: Sequence[float]) -> str:
    """The controls and panels, with their style, numbers and script."""
    priors = [
        {
            "name": name,
            "rule": f"{rule}. The noise is σ = {SIGMA}.",
            "settings": [_setting(one, panels(X, Y, prior(one), SIGMA)) for one in scales],
        }
        for name, (prior, rule) in PRIORS.items()
    ]
    numbers = json.dumps({"data": _curve(X, Y), "priors": priors}, separators=(",", ":"))
    style, markup, script = (
        (FOLDER / f"explorer.{kind}").read_text(encoding="utf-8") for kind in ("css", "html", "js")
    )
    return (
        f"<style>{style}</style>{markup}"
        f'<script type="application/json" id="explorer-numbers">{numbers}</script>'
        f"<script>{script}</script>"
    )


def standalone(content: str) -> str:
    """A page that needs no other file."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Prior explorer</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<body style="font-family:system-ui,sans-serif;max-width:46rem;margin:auto;padding:0 1rem">'
        f"<main><h1>Prior explorer</h1>{content}</main></body></html>"
    )


@cache
def _full_widget() -> str:
    return widget(SCALES)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "prior-explorer.html", content=standalone(_full_widget())))
    return files


def on_page_content(content: str, **_: object) -> str:
    return content.replace(PLACEHOLDER, _full_widget())
