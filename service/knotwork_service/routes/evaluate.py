from fastapi import APIRouter, Request, Response

import knotwork
from knotwork.hosting import Run
from knotwork_service.records import Evaluated
from knotwork_service.routes.examples import EVALUATIONS
from knotwork_service.routes.predict import ScoringCall
from knotwork_service.storage.datasets import CallRows
from knotwork_service.web.answers import AS_TABLES, WhichTable, answer_or_job
from knotwork_service.web.openapi import Takes
from knotwork_service.web.services import Services

router = APIRouter(tags=["Choose a model"])


class EvaluateCall(ScoringCall, knotwork.EvaluateOptions):
    pass


class EvaluateTableCall(EvaluateCall, WhichTable):
    pass


@router.post("/evaluate", response_model=Evaluated, responses=AS_TABLES)
@Takes(EvaluateTableCall, EVALUATIONS, raw_file=True, long_work=True)
async def evaluate(request: Request) -> Response:
    """Judge a stored model on rows that hold its response. If `Accept` asks for a file, it holds the groups."""
    return await answer_or_job(request, EvaluateTableCall, run_evaluation)


def run_evaluation(services: Services, call: EvaluateCall, rows: CallRows, run: Run) -> Evaluated:
    stored, placement = services.models.for_analysis(call.model), services.placement(rows, run)
    options = {name: getattr(call, name) for name in knotwork.EvaluateOptions.model_fields}
    found = knotwork.evaluate(stored.model, placement.rows, progress=run.progress, limits=run.limits, **options)
    return Evaluated(**dict(found), model=stored.about.id, reading=rows.reading)
