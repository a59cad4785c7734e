"""The `knotwork` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import gc
import json
import os
from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Splines, GAMs, LOESS and regression trees, with R's answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Rows = Annotated[
    Path,
    typer.Argument(metavar="FILE_OR_FOLDER", help="A CSV, TSV, xlsx, Parquet or Arrow file, or a folder of Parquet."),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="JSON, from fit --out or from the service's export.")]
Extrapolation = Annotated[str | None, typer.Option(help="extend (the default), clamp or refuse.")]
Unseen = Annotated[str | None, typer.Option(help="For a new level: refuse (the default), null or average.")]
Scheduler = Annotated[str | None, typer.Option(help="A Dask scheduler to work on, such as tcp://127.0.0.1:8786.")]


def _spec(
    formula: Annotated[str | None, typer.Option(help='Such as "wage ~ s(age) + education".')] = None,
    spec: Annotated[str | None, typer.Option(help="Any method's spec: JSON, or a file of it.")] = None,
    method: Annotated[str | None, typer.Option(help='gam by default. For auto, the formula may be "wage ~ .".')] = None,
    family: Annotated[str | None, typer.Option(help="gaussian, binomial, poisson, gamma, ...")] = None,
    weights: Annotated[str | None, typer.Option(help="A column of weights.")] = None,
    set: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Any other field, as in ar1=true or series.time=date. Repeatable."),
    ] = None,
) -> None:
    """The options that say what to fit."""


def _reading(
    encoding: Annotated[str | None, typer.Option(help="Such as cp1252. UTF-8 by default.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="The character between cells, or tab.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: point or comma.")] = None,
    date_order: Annotated[str | None, typer.Option(help="dmy, mdy or ymd.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The name of the workbook's sheet.")] = None,
    header_row: Annotated[int | None, typer.Option(help="The row that names the columns; 0 for none.")] = None,
    skip_footer: Annotated[int | None, typer.Option(help="How many rows at the end are totals or notes.")] = None,
    missing: Annotated[str | None, typer.Option(help="Marks of a missing value, separated by commas.")] = None,
) -> None:
    """The options that say how to read a file."""


def _action(*shared: Callable[..., None]) -> Callable[[Callable[..., None]], None]:
    """Declare a command that the function of the same name in `actions` carries out.

    Its options are those of `shared`, then its own, and then those for reading.
    """

    def declare(command: Callable[..., None]) -> None:
        @wraps(command)
        def run(**options: Any) -> None:
            from knotwork_service.commands import actions

            actions.perform(getattr(actions, command.__name__), options)

        parameters = (each for own in (*shared, command, _reading) for each in signature(own).parameters.values())
        vars(run)["__signature__"] = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
        app.command()(run)

    return declare


@_action(_spec)
def fit(
    rows: Rows,
    out: Annotated[Path | None, typer.Option(help="Save the model here, as JSON.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="NAME=VALUE, to record in the model. Repeatable.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Fit a model and print its summary."""


@_action()
def predict(
    model: ModelFile,
    rows: Rows,
    out: Annotated[Path | None, typer.Option(help="A .csv, .parquet or .arrow file. Else CSV is printed.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="A column to copy beside the predictions. Repeatable.")] = None,
    interval: Annotated[str | None, typer.Option(help="confidence or prediction.")] = None,
    level: Annotated[float | None, typer.Option(help="The interval's; 0.95 by default.")] = None,
    extrapolation: Extrapolation = None,
    unseen: Unseen = None,
    reason: Annotated[bool, typer.Option("--reason", help="Add a column that says why a row is null.")] = False,
    scale: Annotated[str | None, typer.Option(help="response (the default) or link.")] = None,
    terms: Annotated[bool, typer.Option("--terms", help="Add each term's contribution.")] = False,
    exclude: Annotated[list[str] | None, typer.Option(help="A group whose random effects to omit. Repeatable.")] = None,
    parameter: Annotated[str | None, typer.Option(help="Predict this, such as sigma, in place of the mean.")] = None,
    quantiles: Annotated[str | None, typer.Option(help="Add the distribution's, such as 0.03,0.5,0.97.")] = None,
    z_scores: Annotated[bool, typer.Option("--z-scores", help="Add each response's z-score and centile.")] = False,
    times: Annotated[str | None, typer.Option(help="Add a Cox model's survival at these, such as 180,365.")] = None,
) -> None:
    """Predict for new rows, in their order."""


@_action()
def evaluate(
    model: ModelFile,
    rows: Rows,
    by: Annotated[list[str] | None, typer.Option(help="A column for actual against expected. Repeatable.")] = None,
    bins: Annotated[int | None, typer.Option(help="Groups of equal exposure; 10 by default.")] = None,
    level: Annotated[float | None, typer.Option(help="Of the prediction intervals; 0.95 by default.")] = None,
    extrapolation: Extrapolation = None,
    unseen: Unseen = None,
    out: Annotated[Path | None, typer.Option(help="Save all numbers here, as JSON.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save the plots here, as .png, .svg or .html.")] = None,
) -> None:
    """Judge a model on rows that hold its response."""


@_action()
def table(
    what: Annotated[
        str, typer.Argument(help="summary, covariance, effects, diagnostics, residuals, bands or relativities.")
    ],
    model: ModelFile,
    rows: Annotated[Path | None, typer.Argument(metavar="[FILE_OR_FOLDER]", help="The training rows.")] = None,
    options: Annotated[str | None, typer.Option(help='The library\'s, as JSON such as {"average": true}.')] = None,
    table: Annotated[str | None, typer.Option(help="Which of the result's tables, such as terms.")] = None,
    out: Annotated[Path | None, typer.Option(help="A .csv, .parquet, .arrow or .json file.")] = None,
) -> None:
    """Print what a model says, as CSV."""


@_action(_spec)
def cross_validate(
    rows: Rows,
    grid: Annotated[str | None, typer.Option(help='JSON such as {"df": [3, 5, 8]}, or a file of it.')] = None,
    folds: Annotated[str | None, typer.Option(help='10 by default; loo; or a rule such as {"group": "id"}.')] = None,
    seed: Annotated[int | None, typer.Option(help="For the shuffle.")] = None,
    predictions: Annotated[Path | None, typer.Option(help="Save out-of-fold predictions here, as a table.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save the scores here, as JSON.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Score a spec on held-out rows, at each point of a grid."""


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="Beyond 127.0.0.1, KNOTWORK_API_KEY is needed.")] = None,
    port: Annotated[int | None, typer.Option(help="8000 by default.")] = None,
    data_dir: Annotated[Path | None, typer.Option(help="./knotwork-data by default.")] = None,
    workers: Annotated[int | None, typer.Option(help="Processes; one by default.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Run the HTTP service. These and all other settings are also KNOTWORK_* variables."""
    gc.disable()  # imports make no garbage, and looking for it would take a tenth of the start
    from pydantic import ValidationError

    from knotwork.hosting import explain
    from knotwork_service import server
    from knotwork_service.settings import Settings
    from knotwork_service.storage.disk import Disk

    gc.freeze()
    gc.enable()
    given = {"HOST": host, "PORT": port, "DATA_DIR": data_dir, "WORKERS": workers, "SCHEDULER": scheduler}
    os.environ.update({f"KNOTWORK_{name}": str(value) for name, value in given.items() if value is not None})
    try:
        settings = Settings()
        Disk(settings.data_dir).close()
    except ValidationError as error:
        raise SystemExit(f"Cannot start. {explain(error)}") from None
    except OSError as error:
        raise SystemExit(f"Cannot start. The data folder cannot be used: {error}") from None
    server.run(settings)


@app.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from knotwork_service.app import bare_app

    print(json.dumps(bare_app().openapi(), indent=2))


@app.command(name="compile")
def compile_kernels() -> None:
    """Compile the kernels now, so that the first start is quick."""
    from knotwork_service.warmup import compile_all

    compile_all()
