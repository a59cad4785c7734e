"""What degree does a polynomial need for one turn of a sine?"""

import argparse
from pathlib import Path

import numpy as np

from knotwork_service.client import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output", help="the folder for pictures")
options = parser.parse_args()

rng = np.random.default_rng(2)
x = rng.uniform(0, np.pi, 100)
rows = {"x": x, "y": np.sin(2 * x) + rng.normal(0, 0.3, 100)}

with Client(options.url) as client:
    spec, grid = {"method": "polynomial", "y": "y", "x": "x"}, {"degree": list(range(1, 16))}
    reply = client.cross_validate(spec, rows, grid=grid)
    client.plot("cross-validate", rows, options.out / "degree_errors.svg", spec=spec, grid=grid)
    client.plot("fit", rows, options.out / "degree_fit.svg", spec=reply.simplest.spec)

print("degree  training  held out")
for each in reply.results:
    print(f"{each.params['degree']:6}{each.training_score:10.3f}{each.score:10.3f} ± {each.se:.3f}")
print("Lowest error: degree", reply.best.params["degree"])
print("Simplest within one standard error: degree", reply.simplest.params["degree"])
print("Pictures are in", options.out)
