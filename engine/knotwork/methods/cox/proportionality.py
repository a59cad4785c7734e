"""Whether each term's effect is the same at all times: the score test of R's `cox.zph` (Grambsch and Therneau 1994).

It adds the term times g(t), the share that has failed by t. Weighting the events by g gives that column's score and
its information with the others, I₁, and weighting them by g² gives its own, I₂.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy
from scipy.special import chdtrc

from knotwork.design.design import Design
from knotwork.design.passes import FrameRows
from knotwork.frames.frame import Frame
from knotwork.methods.cox.follow_up import FollowUp, Located
from knotwork.methods.cox.spells import Spells
from knotwork.methods.results import HazardsCheck
from knotwork.objectives.cox import CoxQuadratic
from knotwork.solver.information import StoredFactor
from knotwork.support.errors import DataError
from knotwork.support.records import Mask, Matrix, Vector, read_only

WHOLE_MODEL = "GLOBAL"


def check_proportionality(
    follow_up: FollowUp, design: Design, coefficients: Vector, information: StoredFactor, frame: Frame
) -> Iterator[HazardsCheck]:
    """`frame` has its times."""
    estimated = np.zeros(design.size, bool)
    estimated[information.dense] = information.covariance(information.dense).diagonal() > 0
    if not (directions := dict(_directions(design, coefficients, estimated))):
        return
    located = follow_up.located(frame)
    rows = located.frame
    assert rows is not None
    everyone = Spells.of([time.read(rows.table) for time in follow_up.times], None, rows.y, np.ones(len(rows)))
    before = np.append(1, everyone.kaplan_meier(everyone.timeline.times))[everyone.stops.astype(int) - 1]

    def weighted(power: int) -> CoxQuadratic:  # shifted by one, so that no event looks censored
        own = replace(rows, y=read_only(rows.y * (2 - before) ** power))
        likelihood = Located.of(follow_up, located.timeline, FrameRows(own), own).likelihood(design, coefficients)
        if (quadratic := likelihood.at(coefficients)) is None:
            raise DataError(likelihood.if_never_finite)
        return quadratic

    plain, once, twice = map(weighted, range(3))
    mean = once.weight / plain.weight  # g is centred, or it would also test whether a smooth is shrunk
    score, both = once.score - mean * plain.score, np.hstack(list(directions.values()))
    for term, own in (*directions.items(), (WHOLE_MODEL, both)):
        i0, i1, i2 = (each.information.times(own.T) for each in (plain, once, twice))
        alone, shared = (i2 - 2 * mean * i1 + mean**2 * i0) @ own, i1 - mean * i0
        yield _test(term, score @ own, alone - information.solve(shared) @ shared.T, (i0 @ own).diagonal())


def _directions(design: Design, coefficients: Vector, estimated: Mask) -> Iterator[tuple[str, Matrix]]:
    """Every column of an unpenalised term may change with time, and a smooth may grow or fade as a whole."""
    places = np.arange(design.size)
    for term, place in zip(design.terms, design.places, strict=True):
        if term.margins and not term.penalty and (own := places[place][estimated[place]]).size:
            yield term.label, 1.0 * (places[:, None] == own)
    for smooth in (smooth for smooth in design.smooths if smooth.term.k and coefficients[smooth.place].any()):
        yield smooth.label, np.where(np.isin(places, places[smooth.place]), coefficients, 0)[:, None]


def _test(term: str, score: Vector, variance: Matrix, sizes: Vector) -> HazardsCheck:
    units = np.sqrt(np.maximum(sizes, 1e-300))
    inverse, rank = scipy.linalg.pinvh(variance / units / units[:, None], atol=1e-10, return_rank=True)
    statistic = float(score / units @ inverse @ (score / units)) if rank else np.nan
    return HazardsCheck(term=term, df=rank, statistic=statistic, p_value=chdtrc(rank, statistic))
