"""The call that mends a fault: the user's own, with one thing changed. `data` is their table."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from twinreg.formula.expressions import Column, columns_in
from twinreg.problem.priors.gaussian import FLAT, GAUSSIAN, Flat
from twinreg.problem.priors.scales import Jeffreys
from twinreg.problem.stated import prior_classes
from twinreg.workflow.fitting.solved import SolvedModel

_MAX_SPELLED = 200
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""


@dataclass(frozen=True)
class Remedy:
    """A call of `tr.Regression`, in parts that are Python's text.

    Attributes:
        likelihood: a line of PyMC, if the remedy is to replace the Normal.
        flags: the change for `twinreg fit`, in words, if it can be made there.
        caveat: sentences on any further changes that the first one needs.
    """

    formula: str
    data: str = "data"
    options: dict[str, str] = field(default_factory=dict)
    likelihood: str = ""
    flags: str = ""
    caveat: str = ""

    @staticmethod
    def unchanged(post: SolvedModel) -> "Remedy":
        design, stated, data = post.design, post.model.stated, "data"
        formula, options = design.formula, {}
        if formula is None:
            formula, prefix = "y ~ .", '.add_prefix("x")' * (not design.named)
            data = f"pd.DataFrame(X){prefix}.assign(y=y)"
        given: dict[str, tuple[Any, Any]] = {
            "prior": (stated.prior, None),
            "sigma": (stated.sigma, Jeffreys()),
            "intercept": (stated.intercept, Flat()),
            "group_prior": (dict(stated.group_prior), {}),
            "noise": (stated.noise, None),
        }
        for name, (value, default) in given.items():
            if value != default:
                options[name] = text if len(text := _spelled(value)) <= _MAX_SPELLED else name
        if design.weighted:
            options["weights"] = (
                literal(design.weights_column or "") if design.weights_column else "weights"
            )
        return Remedy(formula, data, options)

    def __str__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self.options.items())
        call = f"tr.Regression({literal(self.formula)}, {self.data}{options})"
        if not self.likelihood:
            return call
        return f"with {call}.to_pymc(likelihood=False) as m:\n    {self.likelihood}"

    def with_options(self, **changes: str | None) -> "Remedy":
        """None drops an option."""
        options = {name: x for name, x in (self.options | changes).items() if x is not None}
        flags = [
            f"no --{name}" if x is None else f"--{name} {shlex.quote(x.removeprefix('tr.'))}"
            for name, x in changes.items()
            if x != self.options.get(name)
        ]
        possible = self.data == "data" and changes.get("weights") is None
        words = " and ".join(filter(None, [self.flags, *flags])) * possible
        return replace(self, options=options, flags=words)

    def with_noise(self, noise: str | None) -> "Remedy":
        """In the place of a noise model of another kind, since a fit has only one."""
        old, changed = self.options.get("noise", "").split("(")[0], self.with_options(noise=noise)
        if (noise or "").startswith(old):
            return changed
        lost = (
            f"The remedy drops {old.removeprefix('tr.')}, so its intervals do not allow for that."
        )
        return replace(changed, caveat=f"{self.caveat} {lost}".lstrip())

    def with_formula(self, formula: str) -> "Remedy":
        words = " and ".join(filter(None, [f"the formula {shlex.quote(formula)}", self.flags]))
        return replace(self, formula=formula, flags=words)

    def column(self, name: str) -> str:
        return f"{self.data}[{literal(name)}]"


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def quoted(name: str) -> str:
    """A column as a formula names it."""
    return name if name.isidentifier() else f"`{name}`"


def _spelled(value: Any) -> str:
    """Its repr, with tr. before each class."""
    pattern = rf"{_STRING}|\b({'|'.join(prior_classes())})(?=[.(])"
    return re.sub(pattern, lambda found: f"tr.{found[0]}" if found[1] else found[0], repr(value))


def multilevel(post: SolvedModel) -> Remedy:
    """The call, without any prior that groups, smooths and noise models refuse."""
    allowed = post.problem.family in (FLAT, GAUSSIAN) and not post.model.stated.maximises_evidence
    call = Remedy.unchanged(post)
    caveat = "The remedy cannot be combined with this prior, so it takes the default one."
    return call if allowed else replace(call.with_options(prior=None), caveat=caveat)


def _sides(formula: str) -> tuple[str, list[str]]:
    """The response, and what stands between the outermost + signs."""
    parts, depth = [""], 0
    for token in re.findall(rf"`[^`]*`|{_STRING}|.", formula, re.S):
        depth += (token in "([{") - (token in ")]}")
        if token in "~+" and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts[0].strip(), [part.strip() for part in parts[1:] if part.strip()]


def with_term(call: Remedy, term: str, instead_of: Sequence[str] = ()) -> Remedy:
    """With a term in the place of any of these that the formula spells out, or else at its end."""

    def bare(text: str) -> str:
        return re.sub(r"[\s`]", "", text)

    response, terms = _sides(call.formula)
    replaced = {*map(bare, instead_of)}
    terms = [*dict.fromkeys([*(term if bare(x) in replaced else x for x in terms), term])]
    return call.with_formula(f"{response} ~ {' + '.join(terms)}")


def without_terms(post: SolvedModel, terms: Sequence[str]) -> Remedy | None:
    """None if one is part of a smooth, which cannot be dropped alone."""
    call, design = Remedy.unchanged(post), post.design
    in_smooths = {name for term in design.smooths.values() for name in columns_in(*term)}
    if not all(terms) or not terms or any(in_smooths & {*design.term_predictors[x]} for x in terms):
        return None
    response, kept = _sides(call.formula)
    labels = [quoted(term) if term in design.predictors else term for term in terms]
    rest = " + ".join(term for term in kept if term not in labels) or "1"
    return call.with_formula(
        " - ".join([f"{response} ~ {rest}", *(x for x in labels if x not in kept)])
    )


def with_smooth(post: SolvedModel, name: str) -> Remedy:
    """s(x) in the place of x's own terms, or with twice the knots if it is there already."""
    design, x = post.design, quoted(name)
    own = [term for term, reads in design.term_predictors.items() if reads == (name,)]
    knots = [len(design.states[term]["knots"]) for term in own if term in design.smooths]
    return with_term(multilevel(post), f"s({x}, k={2 * max(knots)})" if knots else f"s({x})", own)


def logged(post: SolvedModel) -> Remedy | None:
    """With the logarithm of the response, unless stated values are in the response's units."""
    call, design = Remedy.unchanged(post), post.design
    in_units = call.options.keys() & {"sigma", "group_prior"} or not (
        post.model.stated.prior is None or post.problem.flat.all()
    )
    if design.offsets or in_units or not isinstance(design.outcome, Column | None):
        return None
    response, terms = _sides(call.formula)
    return call.with_formula(f"log({response}) ~ {' + '.join(terms)}")


def with_weights(post: SolvedModel, factor: str) -> Remedy:
    """With any weights multiplied by an expression, which leaves no known σ right."""
    call, column = Remedy.unchanged(post), post.design.weights_column
    if post.design.weighted:
        factor = f"{call.column(column) if column else 'weights'} * {factor}"
    if post.problem.sigma.known:
        call = call.with_options(sigma=None)
    return call.with_options(weights=factor)


def without_rows(post: SolvedModel, positions: Sequence[int]) -> Remedy:
    """By position, since labels can repeat."""
    call = Remedy.unchanged(post)
    if call.options.get("weights") == "weights":
        call = replace(call, options=call.options | {"weights": f"np.delete(weights, {positions})"})
    if post.design.formula is None:
        return replace(call, data=f"{call.data}.reset_index(drop=True).drop(index={positions})")
    return replace(call, data=f"data.iloc[np.delete(np.arange(len(data)), {positions})]")


def student_t(post: SolvedModel) -> Remedy:
    sigma = 'm["sigma"]' + ' / m["weights"] ** 0.5' * post.design.weighted
    if post.problem.sigma.known:
        sigma = sigma.replace('m["sigma"]', f"{post.problem.sigma.typical:g}")
    line = f'pm.StudentT("y", nu=4, mu=m["mu"], sigma={sigma}, observed=m["response"], dims="obs")'
    return replace(Remedy.unchanged(post).with_noise(None), likelihood=line, flags="")


def through_link(post: SolvedModel, likelihood: str) -> Remedy:
    """With a prior for the scale of a logit or a log, and no σ left to learn."""
    options = {"prior": "tr.Normal(sd=2.5, standardize=True)", "sigma": "1"}
    return replace(Remedy.unchanged(post), options=options, likelihood=likelihood)
