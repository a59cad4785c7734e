from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ConfigDict
from starlette.concurrency import run_in_threadpool

from knotwork.records import Record
from knotwork.run import Run
from knotwork.spec import Spec
from knotwork_service import examples
from knotwork_service.calls import RowsCall
from knotwork_service.descriptions import describe
from knotwork_service.errors import RowsGone
from knotwork_service.openapi import FILE, Takes
from knotwork_service.plots import Kind, model_chart
from knotwork_service.plots.basis import basis_chart
from knotwork_service.plots.charts import Chart
from knotwork_service.plots.renderer import MEDIA_TYPES, Format
from knotwork_service.plots.report import Report, report_on
from knotwork_service.plots.selection import comparison_chart, cross_validation_chart
from knotwork_service.replies import json_reply, long_work
from knotwork_service.routes.inference import BasisCall
from knotwork_service.routes.selection import CompareCall, CrossValidateCall, run_comparison, run_cross_validation
from knotwork_service.services import Given, ModelInPath, Services
from knotwork_service.storage.datasets import Rows

router = APIRouter(tags=["Pictures"])


class Picture(Record):
    format: Format = "svg"


class ModelPicture(Picture):
    kind: Kind = "fit"
    term: str | None = None
    """For `effects`: only this term, or only the terms of this column."""


class VegaLite(Record):
    """A Vega-Lite chart, with its data inside."""

    model_config = ConfigDict(extra="allow")


class PictureCall(RowsCall, Picture):
    pass


class PlotFitCall(PictureCall, ModelPicture):
    spec: Spec


class PlotBasisCall(PictureCall, BasisCall):
    pass


class PlotCrossValidateCall(PictureCall, CrossValidateCall):
    pass


class PlotCompareCall(PictureCall, CompareCall):
    pass


_Call = TypeVar("_Call", bound=PictureCall)
_FITS = {name: {"spec": fit["spec"], "data": fit["data"]} for name, fit in examples.FITS.items()}
_PICTURE: dict[str, Any] = {
    "response_model": VegaLite,
    "responses": {200: {"content": {MEDIA_TYPES[format]: {"schema": FILE} for format in ("svg", "png")}}},
}


@router.get("/models/{model}/plot", **_PICTURE)
async def plot_model(stored: ModelInPath, wanted: Annotated[ModelPicture, Query()], services: Given) -> Response:
    """A stored model's picture. `fit`, `effects` and `residuals` need the training rows."""

    def draw() -> Response:
        chart = model_chart(stored.model, wanted.kind, lambda: services.models.training_rows(stored), wanted.term)
        return json_reply(chart)

    return await _rendered(services, await run_in_threadpool(draw), wanted.format)


@router.get("/models/{model}/report", response_class=HTMLResponse)
async def report_model(stored: ModelInPath, services: Given) -> HTMLResponse:
    """One self-contained page: metrics, warnings, plots and tables."""

    def prepare() -> Report:
        table = None
        with suppress(RowsGone):
            table = services.models.training_rows(stored)
        return report_on(stored.model, table)

    report, pictures = await run_in_threadpool(prepare), {}
    for name, chart in report.charts.items():
        pictures[name] = (await services.renderer.render(bytes(json_reply(chart).body), "svg")).decode()
    page = await run_in_threadpool(
        lambda: report.html(pictures, about=stored.about, names=services.models.names()[stored.about.id])
    )
    return HTMLResponse(page)


@router.post("/plot/fit", **_PICTURE)
@Takes(PlotFitCall, _FITS, long_work=True)
async def plot_fit(request: Request, services: Given) -> Response:
    """Fit and draw, storing nothing. In Vega-Lite, `usermeta` holds what `/fit` would answer."""

    def draw(call: PlotFitCall, rows: Rows, run: Run) -> Chart:
        model = services.placement(rows, run).fit(call.spec)
        return model_chart(model, call.kind, lambda: rows.table, call.term) | {"usermeta": describe(model, None, [])}

    return await _picture_of(request, services, PlotFitCall, draw)


@router.post("/plot/basis", **_PICTURE)
@Takes(PlotBasisCall, examples.BASES, long_work=True)
async def plot_basis(request: Request, services: Given) -> Response:
    """Draw the columns that `/basis` would return."""
    return await _picture_of(
        request, services, PlotBasisCall, lambda call, rows, run: basis_chart(call.term, rows.table, run.limits)
    )


@router.post("/plot/cross-validate", **_PICTURE)
@Takes(PlotCrossValidateCall, examples.CROSS_VALIDATIONS, long_work=True)
async def plot_cross_validate(request: Request, services: Given) -> Response:
    """Held-out and training error over the grid. In Vega-Lite, `usermeta` holds the numbers."""

    def draw(call: PlotCrossValidateCall, rows: Rows, run: Run) -> Chart:
        study = run_cross_validation(services, call, rows, run)
        return cross_validation_chart(study) | {"usermeta": study}

    return await _picture_of(request, services, PlotCrossValidateCall, draw)


@router.post("/plot/compare", **_PICTURE)
@Takes(PlotCompareCall, examples.COMPARISONS, long_work=True)
async def plot_compare(request: Request, services: Given) -> Response:
    """The candidates ranked, and their fits side by side. In Vega-Lite, `usermeta` holds the numbers."""

    def draw(call: PlotCompareCall, rows: Rows, run: Run) -> Chart:
        study = run_comparison(services, call, rows, run.part(0, 1.1))
        return comparison_chart(study, rows.table, run.part(10, 11)) | {"usermeta": study}

    return await _picture_of(request, services, PlotCompareCall, draw)


async def _picture_of(
    request: Request, services: Services, kind: type[_Call], draw: Callable[[_Call, Rows, Run], Chart]
) -> Response:
    """As a job, the result is the Vega-Lite."""
    format: Format = "vega-lite"

    def task(_: Services, call: _Call, rows: Rows, run: Run) -> VegaLite:
        nonlocal format
        format = call.format
        return VegaLite(**draw(call, rows, run))

    reply = await long_work(request, kind, task)
    return await _rendered(services, reply, format) if reply.status_code == 200 else reply


async def _rendered(services: Services, chart: Response, format: Format) -> Response:
    return Response(await services.renderer.render(bytes(chart.body), format), media_type=MEDIA_TYPES[format])
