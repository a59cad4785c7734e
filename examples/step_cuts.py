"""How a step function's error moves with the number and placing of its cuts."""

import argparse
from pathlib import Path

import numpy as np

from knotwork_service.client import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output", help="the folder for pictures")
options = parser.parse_args()

rng = np.random.default_rng(3)
x = rng.gamma(2, 1.5, 500)
rows = {"x": x, "y": np.tanh(4 * (x - 4.5)) + 0.05 * x + rng.normal(0, 0.3, 500)}  # one steep rise
grid = {"bins": [2, 3, 5, 8, 12, 20, 40], "placement": ["uniform", "quantile", "adaptive"]}

with Client(options.url) as client:
    spec = {"method": "step", "y": "y", "x": "x"}
    reply = client.cross_validate(spec, rows, grid=grid)
    client.plot("cross-validate", rows, options.out / "step_errors.svg", spec=spec, grid=grid)
    client.plot("fit", rows, options.out / "step_fit.svg", spec=reply.best.spec)

print("Held-out mean squared error; the noise alone gives 0.09.")
print("bins", *(f"{placement:>9}" for placement in grid["placement"]))
for bins in grid["bins"]:
    print(f"{bins:4}", *(f"{each.score:9.3f}" for each in reply.results if each.params["bins"] == bins))
print("Best: {bins} bins, {placement} placement".format(**reply.best.params))
print("Pictures are in", options.out)
