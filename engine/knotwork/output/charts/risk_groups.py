"""A Cox model against its rows: observed and expected survival, in groups from low risk to high."""

import numpy as np

from knotwork.frames.frame import Frame, sampled
from knotwork.methods.cox.estimator import Cox
from knotwork.methods.cox.spells import Spells
from knotwork.models.model import Model
from knotwork.output.charts import marks
from knotwork.output.charts.charts import Axis, Layer
from knotwork.support.records import Vector

_MOST_ROWS, _TIMES = 20_000, 200
_FEWEST_AT_RISK = 5
_GROUPS = {1: ("all rows",), 2: ("lower", "higher"), 3: ("low", "middle", "high")}


def time_grid(cox: Cox) -> tuple[Axis, Vector]:
    """From the start of follow-up to its end."""
    first, stop = cox.follow_up.times[0], cox.follow_up.times[-1]
    start = first.low if first is not stop or stop.kind == "date" else min(stop.low, 0)
    return Axis(stop.name, start, stop.high, stop.kind == "date"), np.linspace(start, stop.high, _TIMES)


def steps(times: Vector, shares: Vector, width: float = 2.2) -> Layer:
    return marks.line(times, shares, width).styled(interpolate="step-after")


def risk_groups(model: Model, frame: Frame, *_: object) -> tuple[Axis, Axis, list[Layer], str]:
    """The expected curve takes the mean hazard of those still at risk, so it also suits late entry and strata."""
    cox, frame = model.estimator, sampled(frame, _MOST_ROWS)
    assert isinstance(cox, Cox)
    (across, grid), eta = time_grid(cox), cox.estimate(frame.columns, len(frame), False)[0]
    (times, events), weights = cox.follow_up.read(frame.table, frame.y), frame.weights_or_ones
    edges = np.quantile(eta, [1 / 3, 2 / 3], method="lower")
    groups = np.unique(np.searchsorted(edges, eta), return_inverse=True)[1]
    count, starts = groups.max() + 1, times[0] if times[1:] else np.full(len(frame), -np.inf)
    at_risk, hazards = np.zeros((2, len(grid), count))
    before, own_strata = np.zeros(len(frame)), cox.follow_up.strata_of(frame.columns)
    for step, time in enumerate(grid):
        present = (starts < time) & (time <= times[-1])
        so_far = cox.baseline.hazards_at(np.full(len(frame), time), own_strata)
        shares = present * weights
        at_risk[step] = np.bincount(groups, present, count)
        total = np.bincount(groups, shares * np.exp(eta) * (so_far - before), count)
        hazards[step], before = total / np.maximum(np.bincount(groups, shares, count), 1e-300), so_far
    observed = [
        Spells.of([each[own] for each in times], None, events[own], weights[own]).kaplan_meier(grid)
        for own in (groups == group for group in range(count))
    ]
    is_followed = np.maximum.accumulate(at_risk[::-1])[::-1] >= np.minimum(at_risk.max(axis=0), _FEWEST_AT_RISK)
    shown, codes = np.nonzero(is_followed)
    expected = marks.line(grid[shown], np.exp(-hazards.cumsum(axis=0))[shown, codes], 1.4)
    layers = [steps(grid[shown], np.array(observed)[codes, shown]), expected.styled(strokeDash=[4, 3])]
    up = Axis("survival").around([1], *(layer.columns["y"] for layer in layers))
    note = (
        "Steps are Kaplan-Meier curves of the rows, grouped by their fitted hazard. Dashes are what the model expects."
    )
    across = across.around(grid[:1], grid[shown])
    return across, up, [marks.grouped(layer, Axis("risk", levels=_GROUPS[count]), codes) for layer in layers], note
