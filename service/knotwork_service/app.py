"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import cast

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.routing import Route

from knotwork_service.errors import problem_response
from knotwork_service.monitoring import Monitor
from knotwork_service.routes import ROUTERS, predict
from knotwork_service.services import Services
from knotwork_service.web.gate import Gate
from knotwork_service.web.openapi import complete


def create_app(services: Services) -> FastAPI:
    """The app closes `services` when it shuts down."""
    app = bare_app()
    app.state.services, app.state.monitor = services, Monitor()
    app.add_middleware(Gate, services.settings, app.state.monitor, cast(Route, predict.router.routes[0]))
    return app


def bare_app() -> FastAPI:
    """The routes alone, which are enough for the OpenAPI document."""
    app = FastAPIOffline(
        title="Knotwork",
        version=version("knotwork"),
        description="Splines, GAMs, LOESS and regression trees, with R's answers.",
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        static_url="/static/swagger",
        swagger_ui_parameters={"defaultModelsExpandDepth": 0, "validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        exception_handlers={HTTPException: _as_problem, RequestValidationError: _as_problem},
        lifespan=_lifespan,
    )
    for router in ROUTERS:
        app.include_router(router)
    generate = app.openapi
    app.openapi = cache(lambda: complete(generate()))  # type: ignore[method-assign]
    return app


async def _as_problem(_: Request, error: Exception) -> Response:
    return problem_response(error)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await run_in_threadpool(app.state.services.close)
