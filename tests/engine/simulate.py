"""Responses drawn from each family."""

import numpy as np
from scipy.special import expit


def respond(rng, family, eta):
    mu = np.exp(eta)
    draw = {
        "gaussian": lambda: rng.normal(eta, 0.5),
        "binomial": lambda: rng.binomial(1, expit(eta)),
        "poisson": lambda: rng.poisson(mu),
        "quasi_poisson": lambda: rng.negative_binomial(mu / 2, 1 / 3),
        "gamma": lambda: rng.gamma(3, mu / 3),
        "negative_binomial": lambda: rng.poisson(rng.gamma(3, mu / 3)),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(mu**0.7), mu**0.3 / 2),
    }
    return draw[family]().astype(float)
