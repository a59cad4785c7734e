"""Where a model came from."""

from typing import Annotated

from pydantic import Field

from knotwork.support.records import Record

Tags = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=100)], Annotated[str, Field(max_length=1000)]],
    Field(max_length=50),
]


class Provenance(Record):
    """Where a model came from."""

    fingerprint: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None
    """Of the used columns in the used rows. Their order and their file's format make no difference."""
    file: Annotated[str, Field(max_length=255)] | None = None
    """The name of the file or folder that held the rows."""
    tags: Tags = Field(default_factory=dict)
    """The caller's own labels."""
