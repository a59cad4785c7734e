"""Draws the README's picture from generated rows. It needs a running server: `python docs/images/draw.py [URL]`."""

import sys
from pathlib import Path

import numpy as np

from knotwork_service.client import Client

rng = np.random.default_rng(3)
hour = rng.uniform(0, 24, 900).round(2)
typical = 18 + 30 * np.exp(-(((hour - 8) / 1.7) ** 2)) + 38 * np.exp(-(((hour - 17) / 2.6) ** 2))
rows = {"hour": hour, "minutes": (typical * rng.lognormal(0, 0.16, len(hour))).round(1)}
spec = {"method": "gam", "formula": "minutes ~ s(hour)", "quantiles": [0.05, 0.25, 0.5, 0.75, 0.95]}

with Client(*sys.argv[1:]) as client:
    client.plot("fit", rows, Path(__file__).with_name("quantiles.svg"), spec=spec)
