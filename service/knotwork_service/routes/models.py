from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from knotwork import KnotworkError, Model, SpecError, anova, effects
from knotwork.inference.effects.grids import input_columns
from knotwork.records import Record
from knotwork.sql import Dialect, to_sql
from knotwork_service.descriptions import ListedModel, ModelDescription, ModelSummary, describe, listed
from knotwork_service.plots.selection import selection_chart
from knotwork_service.services import Given, ModelInPath, NoQuery, Reference
from knotwork_service.storage.names import Name
from knotwork_service.storage.shelf import Page, Paging
from knotwork_service.web.calls import receive
from knotwork_service.web.openapi import Takes
from knotwork_service.web.replies import json_reply

router = APIRouter(tags=["Models"])


class ModelPage(Page):
    models: list[ListedModel]


class Naming(Record):
    name: Name | None = None
    """A name for the model."""


class NameCall(Record):
    model: str
    """The id, or another name, of the model to point at."""


class Export(Record):
    format: Literal["json", "sql"] = "json"
    dialect: Dialect = "standard"
    """For SQL. Dates need `sqlite` or `duckdb`."""
    quantile: float | None = None
    """For SQL: this quantile instead of the mean."""


@router.get("/models")
def list_models(paging: Annotated[Paging, Query()], services: Given) -> ModelPage:
    (found, page), names = services.models.page(paging), services.models.names()
    return ModelPage(models=[listed(about, names[about.id]) for about in found], **dict(page))


@router.get("/models/{model}")
def get_model(stored: ModelInPath, services: Given) -> ModelDescription:
    return describe(stored.model, stored.about, services.models.names()[stored.about.id])


@router.delete("/models/{model}", status_code=204)
def delete_model(model: Reference, services: Given) -> None:
    """Remove the model, its names and the rows kept with it."""
    services.models.delete(model)


@router.get("/models/{model}/summary")
def summarise_model(stored: ModelInPath, _: NoQuery) -> ModelSummary:
    """Coefficients and smooths as R tabulates them, or a tree's rules."""
    with np.errstate(all="ignore"):  # an imported model may hold any numbers
        return ModelSummary(**dict(stored.model.summary()), warnings=stored.model.warnings)


@router.get(
    "/models/{model}/export",
    response_model=Model,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def export_model(stored: ModelInPath, wanted: Annotated[Export, Query()]) -> Response:
    """The model as JSON, for `POST /models` or `knotwork.Model.load`; or as one SQL expression over its inputs."""
    if wanted.format == "sql":
        return Response(to_sql(stored.model, wanted.dialect, wanted.quantile), media_type="text/plain")
    if wanted != Export():
        raise SpecError("dialect and quantile are for SQL. Add format=sql.")
    return json_reply(stored.model)


@router.post("/models", status_code=201)
@Takes(Model, query=Naming)
async def import_model(request: Request, services: Given) -> ModelDescription:
    """Store an exported model under a new id."""
    payload = await receive(request)
    name = payload.fields(Naming).name
    stored = await run_in_threadpool(lambda: services.models.add(_checked(payload.json()), name=name))
    return describe(stored.model, stored.about, [name] if name else [])


def _checked(exported: Any) -> Model:
    """Loading checks shapes and ranges. Whether the numbers make sense together shows only in use."""
    model = Model.load(exported)
    if odd := {name for v in model.variables for name in v.node.columns} ^ {each.name for each in model.inputs}:
        raise SpecError(f"This is not a valid model: its inputs and its variables disagree about {min(odd)!r}.")
    uses = partial(effects, options={"points": 2}), lambda model: anova([model, model]), selection_chart
    try:
        with np.errstate(all="ignore"):
            model.summary()
            for use in (input_columns, *uses):
                with suppress(KnotworkError):  # not every use suits every method
                    use(model)
    except (ValueError, ArithmeticError, LookupError):
        raise SpecError("This is not a valid model: its numbers cannot have come from a fit.") from None
    return model


@router.put("/names/{name}")
@Takes(NameCall, {"name": {"model": "example-gam"}})
async def name_model(name: Name, request: Request, services: Given) -> ModelDescription:
    """Point a name at a model. A name that is in use moves in one step, so no prediction misses."""
    payload = await receive(request)

    def point() -> ModelDescription:
        stored = services.models.get(payload.call(NameCall).model)
        services.models.point(name, stored.about.id)
        return get_model(stored, services)

    return await run_in_threadpool(point)


@router.delete("/names/{name}", status_code=204)
def delete_name(name: str, services: Given) -> None:
    """Remove the name and keep its model."""
    services.models.unname(name)
