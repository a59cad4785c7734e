"""Do p-values and bands mean what they say? `python -m benchmarks.calibration [RUNS]`"""

import sys

import numpy as np
from scipy.special import expit

import knotwork

RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta, 1),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "quasi_poisson": lambda rng, eta: 2 * rng.poisson(np.exp(eta) / 2),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
    "tweedie": lambda rng, eta: rng.gamma(2 * rng.poisson(np.exp(0.7 * eta)), np.exp(0.3 * eta) / 2),
}
ROWS = 500


def trial(rng, family):
    data = {name: rng.random(ROWS) for name in ("wave", "line", "noise")}
    eta = np.sin(2 * np.pi * data["wave"]) + data["line"]
    spec = {"method": "gam", "formula": "y ~ s(wave) + s(line) + s(noise)", "family": family}
    model = knotwork.fit(spec, data | {"y": RESPONSES[family](rng, eta)})
    _, line, noise = model.summary().smooths
    band = model.predict(data, interval="confidence", scale="link")
    covered = np.mean((band.lower < eta) & (eta < band.upper))
    return noise.p_value < 0.05, line.nonlinear_p_value < 0.05, covered, bool(model.doubts)


def main(runs=1000):
    print("| family | noise term rejected | true line called curved | 95% bands cover | not converged |")
    print("|---|---|---|---|---|")
    for family in RESPONSES:
        rng = np.random.default_rng(1)
        shares = np.mean([trial(rng, family) for _ in range(runs)], axis=0)
        print(f"| {family} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
