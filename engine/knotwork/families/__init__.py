"""Response distributions. `y` is the response, `mu` its mean, and `eta` the mean on the link scale."""

from knotwork.families.family import FAMILIES, Family, Gaussian

__all__ = ["FAMILIES", "Family", "Gaussian"]
