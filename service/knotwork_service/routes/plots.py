from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ConfigDict
from starlette.concurrency import run_in_threadpool

from knotwork.records import Record
from knotwork.run import Run
from knotwork.spec import Spec
from knotwork_service import examples
from knotwork_service.descriptions import describe
from knotwork_service.errors import RowsGone
from knotwork_service.plots import Kind, model_chart
from knotwork_service.plots.basis import basis_chart
from knotwork_service.plots.charts import Chart
from knotwork_service.plots.renderer import MEDIA_TYPES, Format
from knotwork_service.plots.report import Report, report_on
from knotwork_service.plots.selection import comparison_chart, cross_validation_chart
from knotwork_service.routes.inference import BasisCall
from knotwork_service.routes.selection import CompareCall, CrossValidateCall, run_comparison, run_cross_validation
from knotwork_service.services import Given, ModelInPath, NoQuery, Services
from knotwork_service.storage.datasets import Rows
from knotwork_service.web.calls import RowsCall, receive
from knotwork_service.web.openapi import FILE, Takes
from knotwork_service.web.replies import as_json, while_caller_waits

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

    rows = partial(services.models.training_rows, stored)
    chart = await run_in_threadpool(lambda: as_json(model_chart(stored.model, wanted.kind, rows, wanted.term)))
    return await _rendered(services, chart, wanted.format)


@router.get("/models/{model}/report", response_class=HTMLResponse)
async def report_model(stored: ModelInPath, services: Given, _: NoQuery) -> HTMLResponse:
    """One self-contained page: metrics, warnings, plots and tables."""

    def prepare() -> Report:
        table = None
        with suppress(RowsGone):
            table = services.models.training_rows(stored)
        return report_on(stored.model, table)

    report, pictures = await run_in_threadpool(prepare), {}
    for name, chart in report.charts.items():
        pictures[name] = (await services.renderer.render(as_json(chart), "svg")).decode()
    page = await run_in_threadpool(
        lambda: report.html(pictures, about=stored.about, names=services.models.names()[stored.about.id])
    )
    return HTMLResponse(page)


@router.post("/plot/fit", **_PICTURE)
@Takes(PlotFitCall, _FITS)
async def plot_fit(request: Request, services: Given) -> Response:
    """Fit and draw, storing nothing. In Vega-Lite, `usermeta` holds what `/fit` would answer."""

    def draw(call: PlotFitCall, rows: Rows, run: Run) -> Chart:
        model = services.placement(rows, run).fit(call.spec)
        return model_chart(model, call.kind, lambda: rows.table, call.term) | {"usermeta": describe(model, None, [])}

    return await _picture_of(request, PlotFitCall, draw)


@router.post("/plot/basis", **_PICTURE)
@Takes(PlotBasisCall, examples.BASES)
async def plot_basis(request: Request) -> Response:
    """Draw the columns that `/basis` would return."""
    return await _picture_of(
        request, PlotBasisCall, lambda call, rows, run: basis_chart(call.term, rows.table, run.limits)
    )


@router.post("/plot/cross-validate", **_PICTURE)
@Takes(PlotCrossValidateCall, examples.CROSS_VALIDATIONS)
async def plot_cross_validate(request: Request, services: Given) -> Response:
    """Held-out and training error over the grid. In Vega-Lite, `usermeta` holds the numbers."""

    def draw(call: PlotCrossValidateCall, rows: Rows, run: Run) -> Chart:
        study = run_cross_validation(services, call, rows, run)
        return cross_validation_chart(study) | {"usermeta": study}

    return await _picture_of(request, PlotCrossValidateCall, draw)


@router.post("/plot/compare", **_PICTURE)
@Takes(PlotCompareCall, examples.COMPARISONS)
async def plot_compare(request: Request, services: Given) -> Response:
    """The candidates ranked, and their fits side by side. In Vega-Lite, `usermeta` holds the numbers."""

    def draw(call: PlotCompareCall, rows: Rows, run: Run) -> Chart:
        study = run_comparison(services, call, rows, run.part(0, 1.1))
        return comparison_chart(study, rows.table, run.part(10, 11)) | {"usermeta": study}

    return await _picture_of(request, PlotCompareCall, draw)


async def _picture_of(request: Request, kind: type[_Call], draw: Callable[[_Call, Rows, Run], Chart]) -> Response:
    """Never as a job: a chart holds rows, and a job's result stays on disk after they are deleted."""
    payload = await receive(request)

    def work(run: Run) -> tuple[bytes, Format]:
        call, rows = payload.call_with_rows(kind)
        return as_json(draw(call, rows, run)), call.format

    return await _rendered(payload.services, *await while_caller_waits(request, payload.services, work))


async def _rendered(services: Services, chart: bytes, format: Format) -> Response:
    return Response(await services.renderer.render(chart, format), media_type=MEDIA_TYPES[format])
