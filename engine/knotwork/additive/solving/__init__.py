"""From terms and rows to coefficients: passes over the rows, and the small dense algebra between them."""
