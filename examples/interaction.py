"""An additive GAM cannot follow a product of two columns. One with an interaction can."""

import argparse
from pathlib import Path

import numpy as np

from knotwork_service.client import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output", help="the folder for pictures")
options = parser.parse_args()

rng = np.random.default_rng(5)
x1, x2 = rng.uniform(-3, 3, (2, 500))
rows = {"x1": x1, "x2": x2, "y": x1 * x2 + np.sin(x1) + rng.normal(0, 0.5, 500)}
formulas = ["y ~ s(x1) + s(x2)", "y ~ s(x1) + s(x2) + ti(x1, x2)"]

with Client(options.url) as client:
    specs = [{"method": "gam", "formula": formula} for formula in formulas]
    reply = client.compare(specs, rows)
    client.plot("fit", rows, options.out / "interaction_surface.svg", spec=specs[1])
    client.plot("fit", rows, options.out / "interaction_effects.svg", spec=specs[1], kind="effects")

print("Held-out mean squared error; the noise alone gives 0.25.")
for each in reply.results:
    print(f"{each.spec.formula:32}{each.score:7.3f} ± {each.se:.3f}")
print("Recommended:", reply.recommended.spec.formula)
print("Pictures are in", options.out)
