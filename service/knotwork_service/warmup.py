"""Compile every kernel, or load it from numba's cache, before a caller has to wait for it."""

from collections.abc import Iterable
from multiprocessing import get_context
from typing import Any

from numba.core import event

import knotwork
from knotwork.parallel import CORES
from knotwork_service.examples import FITS


def warm_up() -> dict[str, knotwork.Model]:
    """Returns the examples' models, by name."""
    with event.install_listener("numba:compile", helper := _Helper()):
        try:
            return _run(FITS.values())
        finally:
            helper.stop()


def _run(examples: Iterable[dict[str, Any]]) -> dict[str, knotwork.Model]:
    models = {}
    for example in examples:
        model = models[example["name"]] = knotwork.fit(example["spec"], example["data"])
        model.predict(example["data"])
        model.predict(example["data"], interval="confidence")
        model.summary()
    return models


class _Helper(event.Listener):
    """numba compiles on one core. So, if the cache is cold, a second process fills it from the other end."""

    def __init__(self) -> None:
        self._process = get_context("spawn").Process(target=_run, args=([*FITS.values()][::-1],), daemon=True)

    def on_start(self, _: event.Event) -> None:
        if CORES > 1 and self._process.pid is None:
            self._process.start()

    def on_end(self, _: event.Event) -> None:
        pass

    def stop(self) -> None:
        if self._process.pid is not None:
            self._process.terminate()
            self._process.join()
