"""From Vega-Lite to SVG and PNG. vl-convert holds the GIL while it works, so it gets a process of its own."""

import asyncio
import pickle
import sys
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Literal

from knotwork_service.errors import Unavailable
from knotwork_service.work import Lane

Format = Literal["svg", "png", "vega-lite"]
MEDIA_TYPES: dict[Format, str] = {"svg": "image/svg+xml", "png": "image/png", "vega-lite": "application/json"}
# Run by its path, it imports neither the engine nor the service.
_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("render_process.py"))]


class Renderer:
    """The process starts with the first picture, and again after a crash."""

    def __init__(self, lane: Lane) -> None:
        """`lane` has one thread, which alone talks to the process."""
        self._lane = lane
        self._library: bytes | None = None
        self.process: Popen[bytes] | None = None

    async def render(self, chart: bytes, format: Format) -> bytes:
        """`chart` is Vega-Lite as JSON."""
        return chart if format == "vega-lite" else await asyncio.wrap_future(self._submit(format, chart))

    async def library(self) -> bytes:
        """Vega-Embed and all that it needs, as one ES module."""
        self._library = self._library or await asyncio.wrap_future(self._submit("library", b""))
        return self._library

    def close(self) -> None:
        self._lane.close()
        self._stop()

    def _submit(self, format: str, chart: bytes) -> Future[bytes]:
        return self._lane.submit(lambda _: self._convert(format, chart), lambda _: None)

    def _convert(self, format: str, chart: bytes) -> bytes:
        for _ in range(2):  # the process may have died since the last picture
            # In a session of its own it misses Ctrl-C, and can finish what the server still owes.
            self.process = self.process or Popen(_COMMAND, stdin=PIPE, stdout=PIPE, start_new_session=True)
            assert self.process.stdin and self.process.stdout
            with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
                pickle.dump((format, chart), self.process.stdin)
                self.process.stdin.flush()
                content: bytes = pickle.load(self.process.stdout)
                return content
            self._stop()
        raise Unavailable("The picture could not be rendered; the server's log says why. Try format=vega-lite.")

    def _stop(self) -> None:
        if self.process:
            with suppress(BrokenPipeError), self.process:
                self.process.kill()
            self.process = None
