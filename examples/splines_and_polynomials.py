"""Cubic splines against polynomials with as many coefficients, on training and on test rows."""

import argparse
from pathlib import Path

import numpy as np

from knotwork_service.client import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output", help="the folder for pictures")
options = parser.parse_args()

rng = np.random.default_rng(4)


def sample(size):
    x = rng.uniform(-1, 1, size)
    return {"x": x, "y": 1 / (1 + 25 * x**2) + rng.normal(0, 0.1, size)}


training, test = sample(100), sample(5000)

print("Mean squared error; the noise alone gives 0.01.")
print(f"knots  df  {'method':18}{'training':>10}{'test':>12}")
with Client(options.url) as client:
    for knots in (3, 6, 10, 20):
        df = knots + 3
        for spec in ({"method": "regression_spline", "df": df}, {"method": "polynomial", "degree": df}):
            model = client.fit({**spec, "y": "y", "x": "x"}, training)
            errors = test["y"] - client.predict(model, test)["prediction"].to_numpy()
            client.delete(model)
            if knots == 20:
                client.plot("fit", training, options.out / f"{spec['method']}_df_{df}.svg", spec=model.spec)
            training_error = model.metrics.deviance / model.metrics.n
            print(f"{knots:5}{df:4}  {spec['method']:18}{training_error:10.4f}{np.mean(errors**2):12.4f}")
print("Pictures are in", options.out)
