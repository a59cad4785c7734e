"""Timings and accuracy studies. `python -m benchmarks` prints the main tables."""
