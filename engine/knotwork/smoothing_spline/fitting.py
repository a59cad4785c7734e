"""Fit a smoothing spline, adding knots until thinning no longer matters."""

import math

import numpy as np
from scipy.special import fdtrc

from knotwork.errors import DataError
from knotwork.estimator import Fitted, least_squares_metrics
from knotwork.formula.expressions import describe
from knotwork.frame import Frame
from knotwork.records import Indices, Notice
from knotwork.results import SmoothTest
from knotwork.run import Run
from knotwork.smoothing_spline import smoothness
from knotwork.smoothing_spline.curve import SmoothingSpline
from knotwork.smoothing_spline.knots import MOST_KNOTS, Knots, Rows, finer_cuts, first_cuts
from knotwork.spec import SmoothingSplineSpec


def fit_smoothing_spline(spec: SmoothingSplineSpec, frame: Frame, run: Run) -> Fitted[SmoothingSpline]:
    rows, variable = Rows.of(frame, run), frame.variables[0]
    ties, subject = rows.ties(), describe(variable.node)
    distinct, span = len(ties) - 1, variable.high - variable.low
    if distinct < 3:
        raise DataError(f"{subject} has 2 distinct values, but a smoothing spline needs 3. Use method 'linear'.")
    if (spec.df or 0) > distinct:
        raise DataError(f"{subject} has {distinct} distinct values, too few for df={spec.df:g}. Lower df.")
    log_unit = math.log(rows.weights.sum() or len(frame)) + 3 * math.log(span)  # of lambda
    if abs(log_unit) > 400:
        raise DataError(f"{subject} spans {span:g}, so lambda would not fit in a number. Rescale it or the weights.")

    is_chosen = spec.df is None and spec.lambda_ is None
    knots, stiffness = _settle(spec, rows, ties, log_unit, run)
    run.report(0.5)
    if is_chosen:
        spec = spec.model_copy(update={"lambda_": stiffness * math.exp(log_unit), "criterion": None})
        if distinct > MOST_KNOTS:  # thin as a fit of the returned spec will
            knots, stiffness = _settle(spec, rows, ties, log_unit, run)

    table, leverages = knots.solve(stiffness)
    rss = knots.misfit(knots.curve(table, stiffness))[0]
    edf, square = float(leverages.sum()), rows.unit**2
    spare = len(frame) - edf if len(frame) - edf > 1e-3 else None
    scale = spare and square * rss / spare
    estimator = SmoothingSpline(
        **dict(knots.curve(table, stiffness, rows.centre, rows.unit)),
        scale=scale,
        residual_df=spare,
        test=_test(f"s({variable.expression})", knots, stiffness, edf, spare, rss),
    )
    warnings = []
    if len(knots.x) < distinct:
        message = (
            f"{subject} has {distinct} distinct values, and {len(knots.x)} knots stand for them. "
            "The curve moves by less than 0.001 standard deviations of y."
        )
        warnings.append(Notice(code="knots_thinned", message=message))
    if is_chosen and edf > 0.9 * len(frame):
        message = "The criterion chose a curve that all but passes through every row. Give df to smooth it."
        warnings.append(Notice(code="not_converged", message=message))
    metrics = least_squares_metrics(frame, square * rss, square * _simpler_fits(knots)[0], edf, scale)
    return Fitted(estimator, metrics, spec, tuple(warnings))


def _settle(spec: SmoothingSplineSpec, rows: Rows, ties: Indices, log_unit: float, run: Run) -> tuple[Knots, float]:
    """Knots and a stiffness that suit each other."""
    cuts = first_cuts(rows.x, ties)
    while True:
        run.check_in()
        knots = Knots(rows, ties[cuts])
        stiffness = smoothness.choose(spec, knots, log_unit, run)
        if len(knots.x) == len(ties) - 1:
            return knots, stiffness
        table, leverages = knots.solve(stiffness)
        parts = knots.parts_needed(leverages)
        if spec.df is None and spec.lambda_ is None:  # the criterion cannot see detail within a run
            parts = np.maximum(parts, 4 * knots.misfit(knots.curve(table, stiffness))[1])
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


def _test(term: str, knots: Knots, stiffness: float, edf: float, spare: float | None, rss: float) -> SmoothTest:
    """F tests on the fall in squared error, which for a smoother S has tr(2S - S²) degrees of freedom."""
    test = SmoothTest(term=term, edf=edf - 1, k=(len(knots.x),))
    if not spare or rss <= smoothness.ROUNDING * knots.weight:
        return test
    tss, line_rss = _simpler_fits(knots)
    fall = (edf - knots.solve(stiffness * 1.0001)[1].sum()) / 0.0001  # tr(S - S²) is -d edf / d log lambda
    bend_df = edf + fall - 2
    reference_df = 1 + bend_df + min(bend_df, 1)  # the bend was fitted after a search, which costs up to one more
    bend_df = max(bend_df, 1)  # with fewer, the slightest bend would count as proof
    statistic = max(tss - rss, 0) / reference_df / (rss / spare)
    return SmoothTest(
        **test.model_dump(exclude_none=True),
        reference_df=reference_df,
        statistic=statistic,
        p_value=fdtrc(reference_df, spare, statistic),
        nonlinear_p_value=fdtrc(bend_df, spare, max(line_rss - rss, 0) / bend_df / (rss / spare)),
    )
