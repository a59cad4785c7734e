"""From the terms of a formula and the training rows to knots, bases, constraints and penalties."""
