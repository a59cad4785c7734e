"""From an estimate to the fields of an `Additive`: a mean's, a Cox model's, or one parameter's of a distribution."""

from typing import Any

from knotwork.design.design import Design
from knotwork.methods.additive.construction import Construction
from knotwork.methods.additive.continuation import continued
from knotwork.methods.additive.estimator import Predictor
from knotwork.methods.additive.reporting import coefficient_table
from knotwork.solver.estimate import Estimate
from knotwork.support.records import Vector
from knotwork.terms.products import Parametric


def fields_of(
    built: Construction,
    design: Design,
    parametric: Parametric,
    estimate: Estimate,
    edf: Vector,
    link: str,
    offsets: tuple[int, ...],
    scale: float | None = 1,
) -> dict[str, Any]:
    """All that follows from the terms and their coefficients. `design` is the one that `estimate` is of."""
    (terms, departures), factor = continued(design, built.drafts, estimate, scale or 0), estimate.factor
    solver, terms = built.controls.solver, design.terms_under(factor.penalty, terms)
    return {
        "scale": scale,
        "predictors": (Predictor.model_construct(link=link, terms=terms, offsets=offsets),),
        "coefficients": estimate.coefficients,
        "information": factor.stored(estimate.aliased) if solver.has_covariance else None,
        "penalty": factor.penalty.diagonal,
        "smooth_edfs": tuple(edf[smooth.place].sum() for smooth in design.smooths),
        "column_means": design.total(built.sums.columns) / len(built.glm.rows),
        "table": coefficient_table(parametric, solver, estimate),
        "departures": departures,
    }
