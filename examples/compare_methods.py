"""Which method suits a wave on a parabola? One call tries them all."""

import argparse
from pathlib import Path

import numpy as np

from knotwork_service.client import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output", help="the folder for pictures")
options = parser.parse_args()

rng = np.random.default_rng(1)
x = np.linspace(0, 10, 100)
rows = {"x": x, "y": np.sin(x) + 0.1 * x**2 - 0.5 * x + rng.normal(0, 0.5, 100)}

with Client(options.url) as client:
    reply = client.compare(None, rows, y="y", x="x")
    client.plot("compare", rows, options.out / "methods.svg", y="y", x="x")

print("Mean squared error; the noise alone gives 0.25.")
print(f"{'method':18}{'edf':>6}{'training':>10}{'held out':>10}   behind the best")
for each in sorted(reply.results, key=lambda each: each.score):
    errors = f"{each.training_score:10.3f}{each.score:10.3f}"
    behind = f"{each.difference:.3f} ± {each.difference_se:.3f}"
    print(f"{each.spec.method:18}{each.edf:6.1f}{errors}   {behind}")
print("Recommended:", reply.recommended.spec.method)
print("Pictures are in", options.out)
