"""The call that mends a fault: the user's own, with one thing changed. `data` is their table."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from twinreg.formula.expressions import Column, columns_in
from twinreg.problem.priors.by_term import REST, ByTerm, name_finder
from twinreg.problem.priors.gaussian import FLAT, GAUSSIAN, Flat, Normal
from twinreg.problem.priors.prior import Prior
from twinreg.problem.priors.scales import Jeffreys
from twinreg.problem.priors.values import ByName
from twinreg.problem.stated import prior_classes
from twinreg.workflow.fitting.solved import SolvedModel

_MAX_SPELLED = 200
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""


@dataclass(frozen=True)
class Remedy:
    """A call of `tr.Regression`, with each part as Python source.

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
            column = design.weights_column
            options["weights"] = literal(column) if column else "weights"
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
            f"no --{name.replace('_', '-')}"
            if x is None
            else f"--{name} {shlex.quote(x.removeprefix('tr.'))}"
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
        name = old.removeprefix("tr.")
        return changed.with_caveat(
            f"The remedy drops {name}, so its intervals do not allow for that."
        )

    def with_caveat(self, sentence: str) -> "Remedy":
        return replace(self, caveat=f"{self.caveat} {sentence}".lstrip())

    def with_default(self, option: str) -> "Remedy":
        """Without a prior that the change would make invalid."""
        if option not in self.options:
            return self
        caveat = f"The remedy cannot be combined with this {option}, so it takes the default one."
        return self.with_options(**{option: None}).with_caveat(caveat)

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
    """Its repr, with tr. before each class and np. before inf."""
    pattern = rf"{_STRING}|\b({'|'.join(prior_classes())})(?=[.(])|\b(inf)\b"
    return re.sub(pattern, lambda x: "tr." * bool(x[1]) + "np." * bool(x[2]) + x[0], repr(value))


def multilevel(post: SolvedModel) -> Remedy:
    """The call, without any prior that groups, smooths and noise models refuse."""
    allowed = post.problem.family in (FLAT, GAUSSIAN) and not post.model.stated.maximises_evidence
    call = Remedy.unchanged(post)
    return call if allowed else call.with_default("prior")


def for_other_columns(post: SolvedModel, call: Remedy, removed: Sequence[str] = ()) -> Remedy:
    """The call, without a prior that has values by column, or names a `removed` term."""
    design, stated = post.design, post.model.stated.prior
    columns = (design.names[j] for term in removed for j in design.term_columns.get(term, ()))
    is_removed = name_finder([*removed, *columns])

    def is_tied(prior: Prior) -> bool:
        if isinstance(prior, ByTerm):
            return any(map(is_removed, prior.priors)) or is_tied(prior.priors.get(REST, Flat()))
        return any(isinstance(value, tuple | ByName) for value in vars(prior).values())

    prior = stated if isinstance(stated, ByTerm) else post.model.prior
    return call.with_default("prior") if is_tied(prior) else call


def for_more_effects(post: SolvedModel, call: Remedy, factor: str) -> Remedy:
    """The call, without a `group_prior` that has an entry for each of this factor's columns."""
    prior = post.model.stated.group_prior.get(factor)
    is_tied = prior is not None and (prior.cov is not None or isinstance(prior.sd, tuple))
    return call.with_default("group_prior") if is_tied else call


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
    design = post.design
    in_smooths = {name for term in design.smooths.values() for name in columns_in(*term)}
    if not all(terms) or not terms or any(in_smooths & {*design.term_predictors[x]} for x in terms):
        return None
    call = for_other_columns(post, Remedy.unchanged(post), terms)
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
    call = multilevel(post)
    if own != [name]:  # A smooth keeps the column x itself.
        call = for_other_columns(post, call, [term for term in own if term != name])
    return with_term(call, f"s({x}, k={2 * max(knots)})" if knots else f"s({x})", own)


def logged(post: SolvedModel) -> Remedy | None:
    """With the logarithm of the response, unless stated values are in the response's units."""
    call, design, stated = Remedy.unchanged(post), post.design, post.model.stated
    in_units = (
        call.options.keys() & {"sigma", "group_prior"}
        or isinstance(stated.intercept, Normal)
        or not (stated.prior is None or post.problem.flat.all())
    )
    if design.offsets or in_units or not isinstance(design.outcome, Column | None):
        return None
    response, terms = _sides(call.formula)
    return call.with_formula(f"log({response}) ~ {' + '.join(terms)}")


def with_weights(post: SolvedModel, factor: str) -> Remedy:
    """With any weights multiplied by an expression. A known σ is then wrong, so is dropped."""
    call, column = Remedy.unchanged(post), post.design.weights_column
    if post.design.weighted:
        factor = f"{call.column(column) if column else 'weights'} * {factor}"
    if post.problem.sigma.known:
        call = call.with_options(sigma=None)
    return call.with_options(weights=factor)


def without_rows(post: SolvedModel, positions: Sequence[int]) -> Remedy:
    """Without the rows at these positions. Labels would not do, since they can repeat."""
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
    if not post.design.intercept:
        options["intercept"] = "None"
    return replace(Remedy.unchanged(post), options=options, likelihood=likelihood)
