"""What the automatic model says of its terms and of the table's columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from knotwork.design.term import INTERCEPT_LABEL
from knotwork.frames.frame import some_of
from knotwork.methods.results import LeftOut
from knotwork.models.model import Model
from knotwork.search.features import Feature
from knotwork.search.sample import Sample
from knotwork.search.screening import explained
from knotwork.support.records import Notice
from knotwork.tables.table import Table

_ROWS_FOR_IMPORTANCE = 10_000
_GIVES_AWAY = 0.985  # of the variance of the response's ranks


def importance(model: Model, table: Table) -> dict[str, float]:
    """Each term's mean distance from its own mean on the link scale, as a share of their sum."""
    terms = model.predict(table.take(some_of(len(table), _ROWS_FOR_IMPORTANCE)), terms=True).terms or {}
    sizes = {label: float(np.abs(own - own.mean()).mean()) for label, own in terms.items()}
    sizes = {label: size for label, size in sizes.items() if INTERCEPT_LABEL not in label and label != "offset"}
    return {label: sizes[label] / (sum(sizes.values()) or 1) for label in sorted(sizes, key=lambda each: -sizes[each])}


def left_out(model: Model, sample: Sample, too_large: Sequence[Feature]) -> tuple[LeftOut, ...]:
    found, message = list(sample.left_out), "It has an effect, but too many labels for the limits of this fit."
    found += [LeftOut(column=each.column, reason="too_large", message=message) for each in too_large]
    known = {each.name for each in model.inputs} | {each.column for each in found}
    message = "It adds too little to the columns in the model."
    unused = dict.fromkeys(each.column for each in sample.features if each.column not in known)
    found += [LeftOut(column=name, reason="no_effect", message=message) for name in unused]
    return tuple(sorted(found, key=lambda each: sample.table.names.index(each.column)))


def unread(sample: Sample) -> Iterator[Notice]:
    """One bad cell may have cost the best column, which is worth more than a line in the summary."""
    if faults := [each for each in sample.left_out if each.reason == "unreadable"]:
        names = ", ".join(repr(each.column) for each in faults[:5]) + " and others" * bool(faults[5:])
        yield Notice(code="unreadable", message=f"The search could not use {names}. {faults[0].message}")


def leaks(y: str, sample: Sample) -> Iterator[Notice]:
    """A lone column has no others to be measured against, and may well be a precise one."""
    ranks = scipy.stats.rankdata(sample.table[y].values)
    for feature in sample.features if sample.features[1:] else ():
        if explained(feature, ranks) > _GIVES_AWAY:
            message = (
                f"{feature.variable.name} alone all but gives {y} away. If it is not known when a prediction is "
                f"needed, leave {feature.column} out of x."
            )
            yield Notice(code="leak", message=message)
