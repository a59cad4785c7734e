"""The family that suits a response."""

from collections.abc import Sequence

import numpy as np
import scipy

from knotwork.expressions.evaluation import as_numbers, evaluate, looks_like_a_value, subject_of
from knotwork.expressions.syntax import Node
from knotwork.families.binomial import Binomial
from knotwork.families.classes import Ordinal
from knotwork.families.family import Family
from knotwork.models.fitting import checked_description, fit_as_given
from knotwork.search.room import Room
from knotwork.search.rounds import Search
from knotwork.search.sample import MOST_CLASSES, Sample, read_sample
from knotwork.search.working import WorkingModel
from knotwork.specs.base import formula_of
from knotwork.specs.methods import AutoSpec, GamSpec
from knotwork.support.errors import DataError, SpecError
from knotwork.support.run import Run
from knotwork.tables.column import parse_number
from knotwork.tables.stream import Stream

_DEFAULT_INTERACTIONS = 40
_SKEWED, _VARIED = 1.0, 0.25  # a skewness, and a coefficient of variation
_LEAST_COUNT = 5  # whole numbers that never come down to this are amounts
_UNDERDISPERSED, _OVERDISPERSED = 0.7, 1.3
_CLEARLY_WORSE = 1.05
_SEARCHED_CLASSES = 8


def gam_spec(spec: AutoSpec, sample: Sample, family: str, terms: Sequence[Node] = ()) -> GamSpec:
    offsets = (Node("call", "offset", (use.node,)) for use in formula_of(spec).offsets)
    formula = f"{sample.left_side.text} ~ {' + '.join(node.text for node in (*terms, *offsets)) or 1}"
    fields = {"family": family, "event": spec.event, "weights": spec.weights, "missing": "effect"}
    return GamSpec.from_user({"formula": formula, **fields})


def settled(spec: AutoSpec, stream: Stream, run: Run) -> AutoSpec:
    """With the family and the usable columns written out, so that the folds of a cross-validation agree on them."""
    sample = read_sample(spec, stream, run)
    columns = tuple(dict.fromkeys(feature.column for feature in sample.features))
    return spec.changed(family=spec.family or with_main_effects(spec, sample, run)[0], x=columns or spec.x)


def with_main_effects(spec: AutoSpec, sample: Sample, run: Run) -> tuple[str, list[Search]]:
    """The family, and the searches that have begun under it: one, unless the response has many labels.

    The response's values suggest a family. One with a log link must then hold its own against least squares.
    """

    def begun(family: str, step: int) -> tuple[str, list[Search]]:
        models, predictors = _working_models(gam_spec(spec, sample, family), sample)
        room = Room(_DEFAULT_INTERACTIONS if spec.interactions is None else spec.interactions, run.limits, predictors)
        searches = [Search(model, sample.features, room) for model in models]
        for place, search in enumerate(searches):
            search.find_main_effects(run.part(step, 3).part(place, len(searches)))
            if search.model.family.parameter_name:
                search.model.use(_with_its_parameter(search.model))
        return family, searches

    family, [search, *_] = first = begun(spec.family or _suggested(spec, sample), 0)
    if spec.family or search.model.family.link.name != "log":
        return first
    dispersion = search.model.scale if family == "poisson" else 1
    if spec.exposure is None:
        _, [plain] = second = begun("gaussian", 1)
        if dispersion < _UNDERDISPERSED or _squared_error(search.model) > _CLEARLY_WORSE * _squared_error(plain.model):
            return second
    return begun("negative_binomial", 2) if dispersion > _OVERDISPERSED else first


def _suggested(spec: AutoSpec, sample: Sample) -> str:
    column = sample.response
    if column.levels and not column.declared and None not in map(parse_number, column.levels):
        column = column.read_as("number")
    values = np.unique(column.values)
    is_zero_or_one = values.tolist() == [0, 1] and spec.exposure is None
    if spec.event is not None or is_zero_or_one or (column.levels and len(values) == 2):
        return "binomial"
    if column.levels and len(values) <= MOST_CLASSES:
        return "multinomial"
    if column.kind == "category" and not any(map(looks_like_a_value, column.levels)):
        raise DataError(
            f"Column {spec.y!r} has more than {MOST_CLASSES} different labels. "
            "Merge the rare ones, or give the family 'multinomial'."
        )
    if column.kind != "number" or values[0] < 0 or not np.isfinite(values[-1]):
        return "gaussian"
    if values[0] <= _LEAST_COUNT and not (values % 1).any():
        return "poisson"
    y = as_numbers(evaluate(sample.left_side, sample.table), sample.left_side, sample.table).values / values[-1]
    if spec.exposure is None and not (y.std() > _VARIED * y.mean() and scipy.stats.skew(y) > _SKEWED):
        return "gaussian"
    return "gamma" if values[0] else "tweedie"


def _working_models(bare: GamSpec, sample: Sample) -> tuple[list[WorkingModel], int]:
    """And the number of linear predictors that are to have their terms. Classes are searched as several events."""
    frame, family = checked_description(bare, Stream.of(sample.table), Run()).frame, bare.distribution
    offset, responses = sum(frame.offsets, np.zeros(len(frame))), [frame.y]
    if frame.offsets and family.link.name != "log":
        raise SpecError(f"exposure needs a family with a log link, such as 'poisson', and not {bare.family!r}.")
    if frame.response.low == frame.response.high:
        raise DataError(f"{subject_of(frame.response.node)} is the same in every row, so there is nothing to predict.")
    predictors = 1
    if family.has_classes:
        commonest = np.argsort(-np.bincount(frame.y.astype(np.intp)), kind="stable")[:_SEARCHED_CLASSES]
        if isinstance(family, Ordinal):
            responses = [1.0 * (frame.y > level) for level in commonest if level < frame.y.max()]
        else:
            responses, predictors = [1.0 * (frame.y == level) for level in commonest], len(frame.response.levels) - 1
        family = Binomial()
    # Weights may count cases or stand for a population, and only the residuals can tell.
    has_scale = not family.is_chance or frame.weights is not None
    return [WorkingModel(family, y, frame.weights_or_ones, offset, has_scale) for y in responses], predictors


def _with_its_parameter(model: WorkingModel) -> Family:
    spec = GamSpec(formula="y ~ offset(eta)", family=model.family.name, link=model.family.link_name, weights="weights")
    rows = Stream.of({"y": model.y, "eta": model.eta, "weights": model.weights})
    return fit_as_given(spec, rows, Run()).estimator.family


def _squared_error(model: WorkingModel) -> float:
    """Generalised cross-validation's, up to a factor."""
    return float(model.weights @ (model.y - model.family.link.mean(model.eta)) ** 2 / model.spare_rows**2)
