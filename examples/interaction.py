"""An additive GAM cannot follow a product of two columns. One with an interaction can."""

import argparse

import numpy as np

from knotwork_service.client import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
url = parser.parse_args().url

rng = np.random.default_rng(5)
x1, x2 = rng.uniform(-3, 3, (2, 500))
rows = {"x1": x1, "x2": x2, "y": x1 * x2 + np.sin(x1) + rng.normal(0, 0.5, 500)}
formulas = ["y ~ s(x1) + s(x2)", "y ~ s(x1) + s(x2) + ti(x1, x2)"]

with Client(url) as client:
    reply = client.compare([{"method": "gam", "formula": formula} for formula in formulas], rows)

print("Held-out mean squared error; the noise alone gives 0.25.")
for each in reply.results:
    print(f"{each.spec.formula:32}{each.score:7.3f} ± {each.se:.3f}")
print("Recommended:", reply.recommended.spec.formula)
