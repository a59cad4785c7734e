"""The design matrix: learned terms as plain data, and the banded operator that they make."""
