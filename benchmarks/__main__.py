"""Knotwork beside its fastest peers, as Markdown. Everything is timed in this one run, on generated rows."""

import argparse
import platform
from functools import cache
from importlib.metadata import version

from benchmarks.fits import SIZES, WORKLOADS, print_fits
from benchmarks.harness import PATIENCE_SECONDS, REPEATS, SHAPES, make_rows, serve
from benchmarks.peers import THREADS
from benchmarks.serving import MEASUREMENTS, print_serving


def main() -> None:
    groups = {"fits": list(WORKLOADS), "serving": list(MEASUREMENTS)}
    known = [*groups, *WORKLOADS, *MEASUREMENTS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(known)}")
    parser.add_argument("--rows", type=int, nargs="+", default=SIZES, help="serving takes the largest")
    parser.add_argument("--shape", choices=SHAPES, default="mixed", help="of the predictors")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in known]:
        parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    names = [each for name in given.names or groups for each in groups.get(name, [name])]
    rows = cache(lambda size: make_rows(size, given.seed, given.shape))

    print(
        f"Knotwork {version('knotwork')} on {THREADS[-1]} cores ({platform.machine()}); {given.shape} columns, "
        f"seed {given.seed}. Times are the best of at least {REPEATS}, or of what fits in {PATIENCE_SECONDS} s. "
        "Ratios are to the fastest peer."
    )
    notes: set[str] = set()
    with serve() as server:
        if fits := [name for name in names if name in WORKLOADS]:
            print_fits(fits, given.rows, server, rows, notes)
        if others := [name for name in names if name in MEASUREMENTS]:
            print_serving(others, server, rows(max(given.rows)), notes)
    print("".join(f"\n- {note}" for note in sorted(notes)))


if __name__ == "__main__":
    main()
