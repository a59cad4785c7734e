"""A model as one SQL expression over its input columns."""

from knotwork.sql.columns import Dialect
from knotwork.sql.models import to_sql

__all__ = ["Dialect", "to_sql"]
