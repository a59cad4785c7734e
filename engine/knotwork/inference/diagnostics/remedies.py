"""The fields of a spec that cure a spread or a shape that the model has wrong."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from knotwork.families import DISTRIBUTIONS
from knotwork.frames.variables import Variable
from knotwork.inference.residuals import RowValues
from knotwork.selection.comparison import usual_term
from knotwork.specs.methods import GamSpec

_SKEWED, _HEAVY = 0.3, 0.5  # the skewness and the excess kurtosis that call for another family


def for_spread(rows: RowValues, along: Sequence[Variable]) -> str:
    family, spec = rows.model.estimator.family, rows.model.spec
    further = DISTRIBUTIONS[family.name].further if family.name in DISTRIBUTIONS else ()
    if not (further and along and family.outcome == "continuous"):
        return in_a_gam(rows, "another family")
    columns = dict(zip(rows.model.variables, rows.frame.columns, strict=True))
    terms = [usual_term(each, columns[each]) for each in along]
    name, given = further[0].name, _parameters(rows)
    if name in given:
        used = {use.node for use in spec.parameter_formulas[name].uses}
        if not (terms := [term for term, each in zip(terms, along, strict=True) if each.node not in used]):
            return f"a more flexible formula for {name}"
    formula = " + ".join([given[name], *terms]) if name in given else "~ " + " + ".join(terms)
    return _as_fields(rows, parameters=given | {name: formula})


def for_shape(rows: RowValues) -> str:
    family, y = rows.model.estimator.family, rows.frame.y
    z = (rows.residuals - rows.residuals.mean()) / rows.residuals.std()
    if family.name in ("poisson", "negative_binomial") and "zero" not in _parameters(rows) and (y == 0).any():
        return _as_fields(rows, parameters={"zero": "~ 1"})
    if family.outcome != "continuous" or family.name == "beta":
        return in_a_gam(rows, "another family")
    # Unlike the third moment, the tails' balance about the median is not thrown by a few outliers (Hinkley 1975).
    low, middle, high = np.quantile(z, [0.05, 0.5, 0.95])
    is_skewed, is_heavy = abs(high + low - 2 * middle) > _SKEWED / 3 * (high - low), np.mean(z**4) > 3 + _HEAVY
    if rows.model.response.low > 0 and (is_skewed or not family.name.startswith(("gaussian", "student"))):
        better = "box_cox_t" if is_heavy else "box_cox_normal"
    else:
        better = "student_t" if is_heavy and not is_skewed else family.name
    if better != family.name and family.name != "box_cox_t":
        return _as_fields(rows, family=better)
    return 'a gam with "quantiles": [0.1, 0.5, 0.9] and no family, which assumes no distribution'


def _parameters(rows: RowValues) -> dict[str, str]:
    spec = rows.model.spec
    return {name: text for name, text in spec.parameters or () if text} if isinstance(spec, GamSpec) else {}


def in_a_gam(rows: RowValues, remedy: str) -> str:
    """For a remedy that other methods do not take."""
    return "a gam with " * (rows.model.spec.method != "gam") + remedy


def _as_fields(rows: RowValues, **fields: Any) -> str:
    given = dict(rows.model.spec)
    clashes = [name for name in ("penalty", "ar1") if given.get(name)] + ["GCV"] * (given.get("criterion") == "gcv")
    without = f", without {' or '.join(clashes)}" if clashes else ""
    return in_a_gam(rows, json.dumps(fields, ensure_ascii=False)[1:-1] + without)
