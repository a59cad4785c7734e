"""Time and peak memory of `knotwork fit` on a folder of Parquet files, beside mgcv's `bam` on the same rows.

    python -m benchmarks.streaming [--millions 1 10 50] [--bam-up-to 10]

The files go in the temporary folder, and take about 35 MB for each million rows.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import KNOTWORK, duration, in_own_process, make_rows, print_header, print_row

_RESPONSES = {"gaussian": "y", "binomial": "hit"}
_COLUMNS = ["x1", "x2", "x3", "x4", *_RESPONSES.values()]
_BAM = """
suppressMessages(library(mgcv))
d <- as.data.frame(sapply(c("x1", "x2", "x3", "x4", "{y}"), readBin, "double", {rows}, simplify = FALSE))
spent <- system.time(m <- bam({formula}, {family}, d, discrete = TRUE, nthreads = {cores}))
cat(spent[3], spent[1] + spent[2], format(deviance(m), digits = 15))
"""


def _formula(y: str, options: str = "") -> str:
    return f"{y} ~ " + " + ".join(f"s(x{j}, k=20{options})" for j in range(1, 5))


def _add_millions(folder: Path, millions: range, for_r: bool) -> None:
    for index in millions:
        frame = make_rows(1_000_000, seed=index).select(_COLUMNS)
        frame.write_parquet(folder / f"{index}.parquet")
        for column in frame if for_r else ():
            with (folder / column.name).open("ab") as file:
                column.to_numpy().tofile(file)


class _Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    deviance: float = 0

    @property
    def cells(self) -> list[str]:
        return [duration(self.seconds), duration(self.cpu_seconds), f"{self.megabytes:,.0f} MB"]


def _measured(command: list[str], folder: Path) -> tuple[_Cost, str]:
    """A whole process, and what it printed."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KNOTWORK_")}
    environment["OPENBLAS_NUM_THREADS"] = "1"  # more would fight bam's own threads
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command[0]} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return _Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6), output


def _ours(folder: Path, family: str) -> _Cost:
    command = [KNOTWORK, "fit", ".", "--formula", _formula(_RESPONSES[family]), "--family", family, "--out", "m.json"]
    cost, _ = _measured(command, folder)
    return cost._replace(deviance=json.loads((folder / "m.json").read_text())["metrics"]["deviance"])


def _bam(folder: Path, family: str, rows: int) -> _Cost:
    """The times are of the call alone."""
    y = _RESPONSES[family]
    code = _BAM.format(y=y, rows=rows, formula=_formula(y, ", bs='cr'"), family=family, cores=os.cpu_count())
    cost, output = _measured(["Rscript", "-e", code], folder)
    seconds, cpu_seconds, deviance = map(float, output.split())
    return _Cost(seconds, cpu_seconds, cost.megabytes, deviance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--millions", type=int, nargs="+", default=[1, 10, 50])
    parser.add_argument("--bam-up-to", type=int, default=10, help="millions of rows")
    options = parser.parse_args()
    print_header("rows", "family", "Knotwork", "CPU", "memory", "`bam`", "CPU", "memory", "deviance ÷ `bam`'s")
    with tempfile.TemporaryDirectory() as name:
        folder, written = Path(name), 0
        for millions in sorted(options.millions):
            with_bam = millions <= options.bam_up_to and bool(shutil.which("Rscript"))
            # A child's peak counts its parent's memory at the fork, so this process never holds rows.
            in_own_process(_add_millions, folder, range(written, millions), with_bam)
            for family in _RESPONSES:
                if not written:
                    _ours(folder, family)  # compiles the kernels
                ours, beside = _ours(folder, family), [""] * 4
                if with_bam:
                    theirs = _bam(folder, family, millions * 10**6)
                    beside = [*theirs.cells, f"{ours.deviance / theirs.deviance:.5f}"]
                print_row(f"{millions} million", family, *ours.cells, *beside)
            written = millions


if __name__ == "__main__":
    main()
