"""Compile kernels, or load them from numba's cache, before a caller has to wait for them."""

from collections.abc import Iterable
from contextlib import suppress
from multiprocessing import get_context
from typing import Any

import numpy as np
from numba.core import event

import knotwork
from knotwork.hosting import CORES, EXACT_POINTS, Table
from knotwork_service.routes.examples import EXAMPLE, ROWS, SPECS
from knotwork_service.web.services import Services

_X = np.linspace(0, 1, EXACT_POINTS + 1)
_LARGE_LOESS = {"spec": SPECS["loess"], "data": {"age": _X, "wage": np.sin(_X)}}  # has kernels of its own
_CALLS = [*({"spec": spec, "data": ROWS} for spec in SPECS.values()), _LARGE_LOESS]
_SERIES = {"series": {"time": "day"}}
_RARER: list[tuple[str, dict[str, Any]]] = [
    ("absences ~ s(age)", {"family": "negative_binomial"}),
    ("absences ~ s(age)", {"family": "tweedie"}),
    ("wage ~ s(age)", {"quantiles": [0.5]}),
    ("wage ~ s(age) + (1 | firm)", {"cluster": "firm"}),
    ("wage ~ s(age) + (1 + year | firm)", {}),
    ("wage ~ s(age) + (1 | team) + (1 | firm)", {}),
    ("wage ~ s(age) + (1 | team)", {"ar1": True, **_SERIES}),
    ("wage ~ lagged(age, 3)", _SERIES),
    ("wage ~ age + year", {"penalty": "lasso"}),
    ("wage ~ s(age, day)", {}),
    ("wage ~ age + day", {"method": "loess", "span": 0.5}),
]


def warm_up() -> dict[str, knotwork.Model]:
    """Returns the examples' models, by name."""
    with event.install_listener("numba:compile", helper := _Helper()):
        try:
            models = _run(_CALLS)
        finally:
            helper.stop()
    return {f"{EXAMPLE}-{name}": model for name, model in zip(SPECS, models, strict=False)}


def compile_all() -> None:
    """Also the kernels that few calls need, and that would make every start slower."""
    warm_up()
    copies = 30  # enough for the ways of large tables
    rows = {name: np.tile(values, copies) for name, values in ROWS.items()}
    rows["day"] = np.arange(len(rows["wage"]))
    rows["team"] = rows["day"] // 20
    for formula, fields in _RARER:
        knotwork.fit(formula, rows, progress=False, **fields).predict(rows, interval="confidence")


def add_examples(services: Services, models: dict[str, knotwork.Model]) -> None:
    services.datasets.samples[EXAMPLE] = ROWS
    for name, model in models.items():
        services.models.add_sample(name, model, Table.of(ROWS))


def _run(calls: Iterable[dict[str, Any]]) -> list[knotwork.Model]:
    models = []
    for call in calls:
        models.append(model := knotwork.fit(call["spec"], call["data"]))
        model.predict(call["data"])
        with suppress(knotwork.SpecError):  # classes have no interval
            model.predict(call["data"], interval="confidence")
        model.summary()
        if model.spec.method == "smoothing_spline":  # the only effects with a kernel of their own
            knotwork.effects(model)
    return models


def _run_backwards() -> None:
    """Without arguments: `start` would wait for ever to send large ones to a process that had died."""
    _run(_CALLS[::-1])


class _Helper(event.Listener):
    """numba compiles on one core. So, if the cache is cold, a second process fills it from the other end."""

    def __init__(self) -> None:
        self._process = get_context("spawn").Process(target=_run_backwards, daemon=True)

    def on_start(self, _: event.Event) -> None:
        if CORES > 1 and self._process.pid is None:
            self._process.start()

    def on_end(self, _: event.Event) -> None:
        pass

    def stop(self) -> None:
        if self._process.pid is not None:
            self._process.terminate()
            self._process.join()
