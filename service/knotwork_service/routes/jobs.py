from fastapi import APIRouter

from knotwork_service.records import Job
from knotwork_service.web.services import Given

router = APIRouter(prefix="/jobs", tags=["Jobs"])


@router.get("/{id}")
def get_job(id: str, services: Given) -> Job:
    return services.jobs.get(id)


@router.delete("/{id}")
def cancel_job(id: str, services: Given) -> Job:
    """Stop the job. One that has ended, or is already storing its model, stays as it is."""
    return services.jobs.cancel(id)
