"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match, Route
from starlette.types import ASGIApp

from knotwork_service.problems import problem_response
from knotwork_service.routes import ROUTERS, examples, fit, predict
from knotwork_service.web.bodies import single_valued
from knotwork_service.web.gate import Gate
from knotwork_service.web.monitoring import Monitor
from knotwork_service.web.openapi import complete
from knotwork_service.web.services import Services

_EXPOSED = ["Location", "Retry-After", "Content-Disposition", "Knotwork-Model", "Knotwork-Warnings", "X-Request-Id"]
_BUSIEST = [*fit.router.routes, *predict.router.routes]
_REPEATABLE = ("at", "against", "base", "cuts")
_DESCRIPTION = """Splines, GAMs, LOESS and regression trees, with R's answers.

Every call runs as it stands. The data set `example` ([as a file](static/example.csv)) and models such as `example-gam`
are built in. They are not listed, and deleting them does nothing."""


def create_app(services: Services) -> FastAPI:
    """The app closes `services` when it shuts down."""
    app = bare_app()
    app.state.services, app.state.monitor = services, Monitor()
    # Added as middleware, the gate would lie inside three of FastAPI's own, which a small prediction feels.
    stack: ASGIApp = Gate(app.build_middleware_stack(), services, app.state.monitor, _BUSIEST)
    if origins := services.settings.allowed_origins:
        stack = CORSMiddleware(stack, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED)
    app.middleware_stack = stack
    return app


def bare_app() -> FastAPI:
    """The routes alone, which are enough for the OpenAPI document."""
    app = FastAPIOffline(
        title="Knotwork",
        version=version("knotwork"),
        description=_DESCRIPTION,
        docs_url=None,  # routes/page.py has it
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        static_url="/static/swagger",
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        exception_handlers={HTTPException: _as_problem, RequestValidationError: _as_problem, Exception: _to_the_gate},
        dependencies=[Depends(_no_field_twice)],
        lifespan=_lifespan,
    )
    for router in ROUTERS:
        app.include_router(router)
    generate = app.openapi
    app.openapi = cache(lambda: complete(generate(), ROUTERS, examples.path_example))  # type: ignore[method-assign]
    return app


async def _no_field_twice(request: Request) -> None:
    single_valued(field for field in request.query_params.multi_items() if field[0] not in _REPEATABLE)


async def _as_problem(request: Request, error: Exception) -> Response:
    response = problem_response(error)
    if response.status_code == 405:  # Starlette lists only the methods of the first route with this path
        routes = [route for router in ROUTERS for route in router.routes if isinstance(route, Route)]
        own = [route.methods or () for route in routes if route.matches(request.scope)[0] is Match.PARTIAL]
        if own:
            response.headers["Allow"] = ", ".join(sorted({method for methods in own for method in methods}))
    return response


async def _to_the_gate(request: Request, error: Exception) -> Response:
    """Or Starlette would answer it, in plain text."""
    raise error


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await run_in_threadpool(app.state.services.close)
