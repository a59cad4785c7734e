"""What a finished fit tells its user: R's coefficients, warnings, and the spec with its choices filled in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import scipy

from knotwork.design.design import Design
from knotwork.design.term import Term
from knotwork.frames.variables import Variable
from knotwork.methods.additive.summary import CoefficientTable
from knotwork.methods.additive.sums import ResidualSums
from knotwork.objectives.glm import Glm
from knotwork.solver.coefficients import CoefficientSolver
from knotwork.solver.estimate import Estimate
from knotwork.specs.base import AdditiveSpec, formula_of
from knotwork.specs.methods import Spec
from knotwork.support.records import Mask, Notice
from knotwork.support.sparse import StoredSparse
from knotwork.terms.products import Parametric
from knotwork.terms.smooths import DraftSmooth
from knotwork.terms.spec import Component, TermSpec

_ROUNDING = 1e-6
_WORTH_SPARSENESS = 200  # coefficients
NOT_CONVERGED = Notice(
    code="not_converged", message="The fit did not converge, so its results may be off. Try fewer or smaller terms."
)


def coefficient_table(parametric: Parametric, solver: CoefficientSolver, estimate: Estimate) -> CoefficientTable:
    to_reported = parametric.to_reported
    own = slice(len(to_reported))
    estimates, aliased = solver.rounded(to_reported, estimate.coefficients[own]), estimate.aliased[own]
    deviations = np.zeros(len(estimates))
    if solver.has_covariance:
        kept = to_reported * ~aliased
        change: Any = scipy.sparse.csr_array(kept) if len(kept) > _WORTH_SPARSENESS else kept
        deviations = np.sqrt(((change @ estimate.factor.covariance(np.arange(len(aliased)))) * change).sum(axis=1))
    # Raw powers of a column in extreme units can overflow, though the fit itself is sound.
    undefined = ~to_reported[:, ~aliased].any(axis=1) | ~np.isfinite(estimates)
    return CoefficientTable(
        names=tuple(parametric.names),
        estimates=np.where(undefined, 0, estimates),
        deviations=np.where(np.isfinite(deviations), deviations, 0),
        aliased=np.flatnonzero(undefined),
        from_fitted=StoredSparse.of(np.where(undefined[:, None] | ~np.isfinite(to_reported), 0, to_reported)),
    )


def with_aliased_at_zero(parametric: Parametric, estimate: Estimate) -> Parametric:
    """R drops its last columns that repeat others. A product's centring can give a dropped column a share again.

    That share is moved back along the null vectors, which changes no fitted value.
    """
    change, size = parametric.to_reported, len(parametric.to_reported)
    aliased = np.flatnonzero(estimate.aliased[:size])
    if not aliased.size or np.count_nonzero(~change[:, ~estimate.aliased[:size]].any(axis=1)) >= len(aliased):
        return parametric
    if (whole := estimate.objective.at(estimate.coefficients)) is None:
        return parametric
    units = np.zeros((len(aliased), len(estimate.aliased)))
    units[np.arange(len(aliased)), aliased] = 1
    # The fit's own factor may hold other weights, or correlated errors, and would then miss the null vectors.
    factor = whole.information.without(estimate.aliased).factor(estimate.factor.penalty)
    nulls = (units - factor.solve(whole.information.times(units) * ~estimate.aliased))[:, :size]
    lengths = np.sqrt(np.abs(whole.information.diagonal()[:size]))
    nulls[(np.abs(nulls) * lengths < _ROUNDING * lengths[aliased, None])] = 0
    moves, sizes, change = nulls @ change.T, np.abs(nulls) @ np.abs(change).T, change.copy()
    for move, own in zip(moves, sizes, strict=True):  # Gaussian elimination, from R's last column
        if (is_moved := np.abs(move) > _ROUNDING * own).any():
            step = move * is_moved / move[last := np.flatnonzero(is_moved)[-1]]
            change -= np.outer(step, change[last])
            sizes += np.outer(np.abs(moves[:, last]), np.abs(step))
            moves -= np.outer(moves[:, last], step)
    return replace(parametric, to_reported=change)


def warnings(
    design: Design, estimate: Estimate, residuals: ResidualSums, table: CoefficientTable, converged: bool
) -> tuple[Notice, ...]:
    messages = {}
    if (glm := cast(Glm, estimate.objective)).barrier and residuals.on_the_edge:
        messages["boundary"] = (
            f"The best fit puts some means on the edge of what the family allows, so standard errors mean little. "
            f"The link {glm.family.links[0]!r} has no such edge."
        )
    elif residuals.still_moving:
        messages["separation"] = (
            f"The model predicts {residuals.still_moving:.0f} row(s) perfectly, so some coefficients run off to "
            "infinity and their standard errors mean nothing. Use fewer terms, merge rare levels, or shrink a "
            "category's levels with re() in a gam."
        )
    aliased = aliased_notice(design, estimate.aliased, [table.names[index] for index in table.aliased])
    return (
        aliased
        + tuple(Notice(code=code, message=message) for code, message in messages.items())
        + (NOT_CONVERGED,) * (not converged)
    )


def aliased_notice(design: Design, aliased: Mask, names: Sequence[str]) -> tuple[Notice, ...]:
    """If any column is. Without R's `names` for them, it names their terms."""
    if not aliased.any():
        return ()
    names = names or [term.label for term, own in zip(design.terms, design.places, strict=True) if aliased[own].any()]
    message = (
        f"{aliased.sum()} column(s) repeat what earlier ones say, or have no rows, and were left out: "
        f"see {', '.join(names[:10])}."
    )
    return (Notice(code="aliased", message=message),)


def filled_in(spec: AdditiveSpec, design: Design, drafts: Sequence[DraftSmooth], variables: Sequence[Variable]) -> Spec:
    """The spec with the knots, or the sizes of smooths, that were chosen."""
    pairs: list[tuple[Component, TermSpec, Term]]
    pairs = [(each.part, each.spec, term) for each, term in zip(drafts[::-1], design.terms[::-1], strict=False)]
    if isinstance(spec, TermSpec):
        pairs.append((formula_of(spec).components[0], spec, design.terms[-1]))
    options = {
        part.call: part.spec.chosen(term, variables)
        | {name: value for name, value in vars(used).items() if value != getattr(part.spec, name)}
        for part, used, term in pairs
    }
    return cast(Spec, spec.with_options({call: own for call, own in options.items() if own}))
