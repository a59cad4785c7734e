"""The `knotwork` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import gc
import json
import os
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Splines, GAMs, LOESS and regression trees, with R's answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="Beyond 127.0.0.1, KNOTWORK_API_KEY is needed.")] = None,
    port: Annotated[int | None, typer.Option(help="8000 by default.")] = None,
    data_dir: Annotated[Path | None, typer.Option(help="./knotwork-data by default.")] = None,
    workers: Annotated[int | None, typer.Option(help="Processes; one by default.")] = None,
) -> None:
    """Run the HTTP service. These and all other settings are also KNOTWORK_* variables."""
    gc.disable()  # imports make no garbage, and looking for it would take a tenth of the start
    from pydantic import ValidationError

    from knotwork.errors import explain
    from knotwork_service import server
    from knotwork_service.settings import Settings
    from knotwork_service.storage.disk import Disk

    gc.freeze()
    gc.enable()
    given = {"HOST": host, "PORT": port, "DATA_DIR": data_dir, "WORKERS": workers}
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
    from knotwork_service.warmup import warm_up

    warm_up()
