"""What a model says about each column: curves, levels and surfaces, and their slopes, differences and ratios.

model ──views──▶ parts and their axes ──grids──▶ cells ──contrasts──▶ values with bands
"""

from knotwork.inference.effects.quantities import EffectChoices, EffectOptions, effects, needs_rows

__all__ = ["EffectChoices", "EffectOptions", "effects", "needs_rows"]
