"""Write wages.csv, the small invented table that the README and the docs use."""

from pathlib import Path

import numpy as np
import polars as pl

ROWS = 400
PREMIUMS = {"school": 0.0, "college": 0.2, "graduate": 0.45}

rng = np.random.default_rng(1)
age, year = rng.integers(18, 71, ROWS), rng.integers(2015, 2025, ROWS)
education = rng.choice(list(PREMIUMS), ROWS, p=[0.45, 0.4, 0.15])
career = 0.7 * (1 - np.exp((18 - age) / 9)) - 0.25 / (1 + np.exp((62 - age) / 3))
log_wage = 2.6 + career + 0.015 * (year - 2015) + np.array([PREMIUMS[level] for level in education])
wage = rng.lognormal(log_wage, 0.16).round(2)
table = pl.DataFrame({"age": age, "year": year, "education": education, "wage": wage})
table.write_csv(Path(__file__).with_name("wages.csv"))
