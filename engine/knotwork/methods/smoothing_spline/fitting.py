"""Fit a smoothing spline, adding knots until thinning no longer matters."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import fdtrc

from knotwork.design.axes import along
from knotwork.expressions.evaluation import subject_of
from knotwork.frames.frame import Frame
from knotwork.methods.estimator import Fitted, least_squares_metrics, subdivided
from knotwork.methods.forecasts import TREND_KNOTS, Departures, broad_trend
from knotwork.methods.results import SmoothTest
from knotwork.methods.smoothing_spline import smoothness
from knotwork.methods.smoothing_spline.correlated_noise import second_opinion, variance_inflation
from knotwork.methods.smoothing_spline.curve import Curve, SmoothingSpline
from knotwork.methods.smoothing_spline.guards import df_for_ripples, search_past_ties, suitable_asinh
from knotwork.methods.smoothing_spline.knots import MOST_KNOTS, Knots, SortedRows, finer_cuts
from knotwork.specs.methods import SmoothingSplineSpec
from knotwork.support.errors import DataError
from knotwork.support.records import Notice, read_only
from knotwork.support.run import Run
from knotwork.support.supervision import check_in
from knotwork.terms.curve import CubicSmooth


def fit_smoothing_spline(spec: SmoothingSplineSpec, frame: Frame, run: Run) -> Fitted[SmoothingSpline]:
    rows, variable = SortedRows.of(frame), frame.variables[0]
    subject, is_chosen = subject_of(variable.node), spec.df is None and spec.lambda_ is None
    is_default, search = is_chosen and spec.criterion is None, partial(_settle, spec, subject)
    if is_default and not spec.beyond:
        spec = spec.model_copy(update={"beyond": "trend"})
    asinh = spec.asinh or (suitable_asinh(rows, search) if is_default else None)
    with np.errstate(over="ignore"):
        rows = replace(rows, x=along(asinh, rows.x))
    knots, stiffness = search_past_ties(rows, search) if is_default else search(rows)
    run.report(0.5)
    distinct, warnings = len(rows.ties) - 1, list[Notice]()
    if is_default and (df := df_for_ripples(knots, stiffness)):
        knots, stiffness = _settle(spec.model_copy(update={"df": df}), subject, rows)
    elif is_default and not asinh and (other := second_opinion(spec, frame, rows, knots, stiffness, run.part(5, 10))):
        warnings += [notice for notice in other.warnings if notice.code == "wandering"]
        # A basis at its limit may have mistaken finer ripples for noise.
        if other.metrics.rho is not None and not warnings and other.estimator.terms[-1].k[0] < CubicSmooth.largest:
            knots, stiffness = _settle(spec.model_copy(update={"df": max(other.metrics.edf, 2)}), subject, rows)
            spec = spec.model_copy(update={"rho": other.metrics.rho})
            warnings += [notice for notice in other.warnings if notice.code == "correlated_noise"]
    if is_chosen:
        chosen = {"lambda_": stiffness * math.exp(_log_unit(rows, subject)), "criterion": None, "asinh": asinh}
        spec = spec.model_copy(update=chosen)
        if distinct > MOST_KNOTS or knots.rows is not rows:  # pool and thin as a fit of the returned spec will
            knots, stiffness = _settle(spec, subject, rows)
    rss, edf, square = knots.misfit(stiffness)[0], knots.edf(stiffness), rows.unit**2
    curve, inflation = knots.curve(stiffness, rows.centre, rows.unit), 1.0
    tss, line_rss = _simpler_fits(knots)
    if spec.rho is not None:
        inflation = variance_inflation(frame, frame.y - curve.at(along(asinh, frame.columns[0]))[0], spec.rho, edf)
    taken = max(edf, min(edf * inflation, len(frame) / 2))  # out of the residuals
    spare = len(frame) - taken if len(frame) - taken > 1e-3 else None
    scale = square * (rss / spare if spare else smoothness.penalised_squares(knots, stiffness) / (len(frame) - 2))
    estimator = SmoothingSpline(
        **dict(curve),
        **(_continuation(curve, edf, len(frame), scale * inflation) if spec.beyond == "trend" else {}),
        scale=scale,
        residual_df=spare if spare and spare > 1 else len(frame) - 2,
        asinh=asinh,
        test=_test(f"s({variable.expression})", knots, stiffness, spare and spare / inflation, (tss, line_rss, rss)),
        rho=spec.rho,
        inflation=inflation,
    )
    if len(knots.x) < distinct:
        message = (
            f"{subject} has {distinct} distinct values, and {len(knots.x)} knots stand for them. "
            "The curve moves by less than 0.001 standard deviations of y."
        )
        warnings.append(Notice(code="knots_thinned", message=message))
    if is_chosen and edf > 0.9 * len(frame):
        message = "The criterion chose a curve that all but passes through every row. Give df to smooth it."
        warnings.append(Notice(code="not_converged", message=message))
    metrics = least_squares_metrics(frame, square * rss, square * tss, edf, scale)
    return Fitted(estimator, metrics.model_copy(update={"rho": spec.rho}), spec, tuple(warnings))


def _continuation(curve: Curve, edf: float, rows: int, scale: float) -> dict[str, Any]:
    """The estimator's `departures` and `trend`."""
    edges, weight = curve.knots[[0, -1]], curve.weights.sum()
    reach = (edges[1] - edges[0]) / edf  # about a wiggle's width
    shared = {"edges": edges.tolist(), "reaches": (reach, reach)}
    if edf <= TREND_KNOTS:  # it is its own trend
        return {"departures": Departures(**shared, variances=np.array([[0, 0, scale / (curve.stiffness * weight)]]))}
    x = read_only(subdivided(curve.knots, min(int(10 * edf), 2000)))
    values = curve.at(x)[0]
    trend = broad_trend(x, values[:, None], rows, scale * rows / weight)
    near, far = (trend.map_to(edges + np.array([-away, away])) @ values for away in (reach, 2 * reach))
    return {
        "departures": Departures(**shared, variances=trend.variances),
        "trend": (near.tolist(), ((far - near) / [-reach, reach]).tolist()),
    }


def _log_unit(rows: SortedRows, subject: str) -> float:
    """Of lambda."""
    span = rows.x[-1] - rows.x[0]
    if not abs(log_unit := math.log(rows.weights.sum() or len(rows.x)) + 3 * math.log(span)) < 400:
        raise DataError(f"{subject} spans {span:g}, so lambda would not fit in a number. Rescale it or the weights.")
    return log_unit


def _settle(spec: SmoothingSplineSpec, subject: str, rows: SortedRows) -> tuple[Knots, float]:
    """Knots and a stiffness that suit each other."""
    distinct = len(ties := rows.ties) - 1
    if distinct < 3:
        raise DataError(f"{subject} has 2 distinct values, but a smoothing spline needs 3. Use method 'linear'.")
    if (spec.df or 0) > distinct:
        raise DataError(f"{subject} has {distinct} distinct values, too few for df={spec.df:g}. Lower df.")
    log_unit = _log_unit(rows, subject)
    cuts = rows.first_cuts
    while True:
        check_in()
        knots = Knots(rows, ties[cuts])
        stiffness = smoothness.choose(spec, knots, log_unit)
        if len(knots.x) == distinct:
            return knots, stiffness
        parts = knots.parts_needed(stiffness)
        if spec.df is None and spec.lambda_ is None:  # the criterion cannot see detail within a run
            parts = np.maximum(parts, 4 * knots.misfit(stiffness)[1])
        cuts, before = finer_cuts(cuts, parts), cuts
        if len(cuts) == len(before):
            return knots, stiffness


def _simpler_fits(knots: Knots) -> tuple[float, float]:
    """The rows' squared error about their mean and about their line, both of which pooling keeps."""
    x, y = (knots.x - knots.x[0]) / (knots.x[-1] - knots.x[0]), knots.y - knots.shares @ knots.y
    x -= knots.shares @ x
    bend = y - x * (knots.shares @ (x * y)) / (knots.shares @ x**2)
    within = knots.within * knots.weight
    return within + knots.weights @ y**2, within + knots.weights @ bend**2


def _test(term: str, knots: Knots, stiffness: float, spare: float | None, errors: tuple[float, ...]) -> SmoothTest:
    """F tests on the fall in squared error from the mean and from the line to the curve.

    For a smoother S, that fall has tr(2S - S²) degrees of freedom.
    """
    (tss, line_rss, rss), edf = errors, knots.edf(stiffness)
    test = partial(SmoothTest, term=term, edf=edf - 1, k=(len(knots.x),))
    if not spare or rss <= smoothness.ROUNDING * knots.weight:
        return test()
    fall = (edf - knots.edf(stiffness * 1.0001)) / 0.0001  # tr(S - S²) is -d edf / d log lambda
    bend_df = edf + fall - 2
    reference_df = 1 + bend_df + min(bend_df, 1)  # the bend was fitted after a search, which costs up to one more
    bend_df = max(bend_df, 1)  # with fewer, the slightest bend would count as proof
    statistic = max(tss - rss, 0) / reference_df / (rss / spare)
    return test(
        reference_df=reference_df,
        statistic=statistic,
        p_value=fdtrc(reference_df, spare, statistic),
        nonlinear_p_value=fdtrc(bend_df, spare, max(line_rss - rss, 0) / bend_df / (rss / spare)),
    )
