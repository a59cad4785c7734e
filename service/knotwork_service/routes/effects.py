"""What one stored model says: its summary, effects, diagnostics and tariff. Each is JSON, or a file by `Accept`."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from pydantic import BeforeValidator, Field

import knotwork
from knotwork import Model
from knotwork.hosting import BandChoices, EffectChoices, Record, RelativityChoices, Table, Tabular, needs_rows
from knotwork_service.errors import RowsGone
from knotwork_service.records import ModelSummary
from knotwork_service.web.answers import AS_TABLES, WhichTable, answer
from knotwork_service.web.dispatch import while_caller_waits
from knotwork_service.web.queries import as_pairs, by_column, one_by_column
from knotwork_service.web.services import NoQuery, Reference, services_of

router = APIRouter(prefix="/models/{model}", tags=["Look inside"], responses=AS_TABLES)
summary_router = APIRouter(prefix="/models/{model}", tags=["Models"], responses=AS_TABLES)
_Rows = Callable[[], Table]
"""Gives the training rows, or raises RowsGone."""
_Pairs = Annotated[tuple[str, ...], BeforeValidator(as_pairs)]


class SummaryQuery(WhichTable):
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    """Of the coefficients' intervals."""


class CovarianceQuery(Record):
    parameter: str | None = None
    """Of a model with several, such as `sigma`."""


class EffectQuery(EffectChoices):
    at: _Pairs = ()
    """`column=value`, once for each value to use on that axis."""
    against: _Pairs = ()
    """`column=value`: give the whole fit's difference from this reference instead."""

    def for_library(self, model: Model) -> dict[str, Any]:
        against = one_by_column(self.against, model, "against", "Give the values to compare with it as at.")
        own = {name: getattr(self, name) for name in EffectChoices.model_fields}
        return own | {"at": by_column(self.at, model, "at"), "against": against}


class BandQuery(BandChoices):
    cuts: tuple[str, ...] = ()
    """`column=25,40,60`: your own cuts for that column. `column=` leaves it out."""


class RelativityQuery(RelativityChoices):
    base: tuple[str, ...] = ()
    """`column=value`: its base level, or a value in its base band. By default, the one with the most exposure."""


@summary_router.get("/summary", response_model=ModelSummary)
async def summarise_model(model: Reference, query: Annotated[SummaryQuery, Query()], request: Request) -> Response:
    """Coefficients with their intervals, and a test for each term; or a tree's rules."""

    def summarise(fitted: Model, _: _Rows) -> Tabular:
        with np.errstate(all="ignore"):  # an imported model may hold any numbers
            return ModelSummary(**dict(fitted.summary(query.level)), warnings=fitted.warnings)

    return await _about(model, request, summarise, query.table)


@router.get("/covariance", response_model=knotwork.Covariance)
async def model_covariance(model: Reference, query: Annotated[CovarianceQuery, Query()], request: Request) -> Response:
    """The covariance matrix of the summary's coefficients."""
    return await _about(model, request, lambda fitted, _: knotwork.covariance(fitted, query.parameter))


@router.get("/effects", response_model=knotwork.Effects)
async def model_effects(model: Reference, query: Annotated[EffectQuery, Query()], request: Request) -> Response:
    """Each term's curve, levels or surface with its bands; or an average, a slope, a difference or a ratio."""

    def find(fitted: Model, rows: _Rows) -> Tabular:
        try:
            table = rows() if len(fitted.variables) > 1 or query.average else None
        except RowsGone:
            if needs_rows(fitted, query):
                raise
            table = None
        return knotwork.effects(fitted, table, query.for_library(fitted))

    return await _about(model, request, find)


@router.get("/diagnostics", response_model=knotwork.Diagnostics)
async def model_diagnostics(model: Reference, query: Annotated[WhichTable, Query()], request: Request) -> Response:
    """Checks on the training rows, with a sentence wherever something needs action."""
    return await _about(model, request, lambda fitted, rows: knotwork.diagnostics(fitted, rows()), query.table)


@router.get("/residuals", response_model=knotwork.Residuals)
async def model_residuals(model: Reference, request: Request, _: NoQuery) -> Response:
    """Every training row's fitted value, residuals and influence."""
    return await _about(model, request, lambda fitted, rows: knotwork.residuals(fitted, rows()))


@router.get("/bands", response_model=knotwork.Banding)
async def model_bands(model: Reference, query: Annotated[BandQuery, Query()], request: Request) -> Response:
    """The bands that come closest to each of the model's curves, and the spec that refits it in those steps."""

    def find(fitted: Model, rows: _Rows) -> Tabular:
        listed = by_column(query.cuts, fitted, "cuts").items()
        cuts = {name: [cut for text in texts for cut in text.replace(",", " ").split()] for name, texts in listed}
        return knotwork.bands(fitted, rows(), **dict(query, cuts=cuts))

    return await _about(model, request, find)


@router.get("/relativities", response_model=knotwork.Relativities)
async def model_relativities(
    model: Reference, query: Annotated[RelativityQuery, Query()], request: Request
) -> Response:
    """A model of levels and steps as a base value, and a factor with its interval for each level."""

    def find(fitted: Model, rows: _Rows) -> Tabular:
        return knotwork.relativities(fitted, rows(), **dict(query, base=one_by_column(query.base, fitted, "base")))

    return await _about(model, request, find)


async def _about(
    reference: str, request: Request, find: Callable[[Model, _Rows], Tabular], table: str | None = None
) -> Response:
    models = services_of(request).models

    def work() -> Response:
        stored = models.for_analysis(reference)
        return answer(request, find(stored.model, lambda: models.training_rows(stored)), table, stored.about.id)

    return await while_caller_waits(request, work)
