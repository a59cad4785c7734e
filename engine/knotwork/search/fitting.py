"""From an automatic spec to a fitted `gam`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from knotwork.expressions.evaluation import asks_for_gaps
from knotwork.expressions.syntax import Node
from knotwork.families.distribution import Distribution
from knotwork.models.fitting import fit_as_given
from knotwork.models.model import Model
from knotwork.search.account import importance, leaks, left_out, unread
from knotwork.search.candidates import Candidate, Prior, Terms, call_of
from knotwork.search.features import Feature, gaps_of
from knotwork.search.response import gam_spec, with_main_effects
from knotwork.search.rounds import Search
from knotwork.search.sample import Sample, read_sample
from knotwork.search.working import Effect, WorkingModel
from knotwork.specs.methods import AutoSpec, GamSpec
from knotwork.support.errors import LimitError
from knotwork.support.run import Run
from knotwork.tables.stream import Stream

_ROWS_TO_MOVE_A_GAP = 20  # halfway to where they point


def fit_by_search(spec: AutoSpec, stream: Stream, run: Run) -> Model:
    sample = read_sample(spec, stream, run.part(0, 20))
    family, searches = with_main_effects(spec, sample, run.part(0.25, 5))
    for place, search in enumerate(searches):
        search.refine(run.part(0.5, 2).part(place, len(searches)))
    spec_with = partial(gam_spec, spec, sample, family)
    first, distribution = searches[0].model, spec_with().distribution
    terms = _merged(searches)
    terms |= _gap_terms(terms, sample, first)
    # Such a family was searched as the simpler one that stands in for it, whose scale is not its own.
    scale = None if isinstance(distribution, Distribution) and not distribution.has_classes else first.scale
    calls = [call_of(each, terms[each], scale) for each in sorted(terms, key=lambda each: each.kind)]
    model, too_large = _fit_with_groups(spec_with, calls, _groups(searches), stream, run.part(3, 4))
    leaked = leaks(spec.y, sample) if model.inputs else ()
    account = {
        "importance": importance(model, sample.table),
        "left_out": left_out(model, sample, too_large),
        "warnings": (*sample.warnings, *leaked, *unread(sample), *model.warnings),
    }
    return model.model_copy(update=account)


def _groups(searches: Sequence[Search]) -> list[Feature]:
    """The categories of many levels that have an effect, from the largest down."""
    found = [(search.model.effects[each].size, each) for search in searches for each in search.model.groups]
    return list(dict.fromkeys(feature for _, feature in sorted(found, key=lambda each: -each[0])))


def _fit_with_groups(
    spec_with: Callable[[list[Node]], GamSpec], calls: list[Node], groups: list[Feature], stream: Stream, run: Run
) -> tuple[Model, list[Feature]]:
    """And those that it had to do without. Only the fit sees all their levels, and knows what each costs."""
    for count in range(len(groups), 0, -1):
        random = [Node("call", "re", (each.variable.node,)) for each in groups[:count]]
        with suppress(LimitError):
            return fit_as_given(spec_with(calls + random), stream, run), groups[count:]
    return fit_as_given(spec_with(calls), stream, run), groups


def _merged(searches: Sequence[Search]) -> Terms:
    """The terms of all, from the largest down. Where several have one in the same columns, it is the largest's."""
    found = [
        (search.model.effects.get(each, Effect(0, 0)).size, each, prior)
        for search in searches
        for each, prior in search.model.terms.items()
    ]
    terms: Terms = {}
    for _, candidate, prior in sorted(found, key=lambda each: -each[0]):
        is_new = all((each.features, each.at) != (candidate.features, candidate.at) for each in terms)
        if is_new and searches[0].room.holds(terms | {candidate: prior}):
            terms[candidate] = prior
    return terms


def _gap_terms(terms: Terms, sample: Sample, model: WorkingModel) -> Terms:
    """For the numbers whose gaps proved nothing. Left to the fit, each would get a term that a few rows could sway."""
    used = dict.fromkeys(feature for each in terms for feature in each.features)
    written = {feature.x.tobytes() for feature in used if asks_for_gaps(feature.variable.node)}
    prior, added = Prior(math.inf, 1, model.scale / (_ROWS_TO_MOVE_A_GAP * model.losses.weight.mean())), {}
    for gaps in (gaps_of(feature.column, sample.table) for feature in used if not feature.levels):
        if gaps.x.any() and gaps.x.tobytes() not in written:
            written.add(gaps.x.tobytes())
            added[Candidate((gaps,))] = prior
    return added
