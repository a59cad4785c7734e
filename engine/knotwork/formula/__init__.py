"""Formulas: parsed by a grammar, never evaluated as code."""
