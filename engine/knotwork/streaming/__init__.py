"""Rows that do not fit in memory. The fit is the same: only the source of its chunks and the `map` change.

parts ──describe──▶ a sample, to learn terms on ──every later pass──▶ the parts' sums, added in order
"""

from knotwork.streaming.stream import Map, Part, Source, Stream, source_of

__all__ = ["Map", "Part", "Source", "Stream", "source_of"]
