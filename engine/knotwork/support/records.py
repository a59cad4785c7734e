"""Immutable, validated plain data: the stuff of specs, fitted models and results."""

import ast
import inspect
from base64 import b64decode, b64encode
from collections import ChainMap
from functools import cache, partial
from itertools import pairwise
from textwrap import dedent
from typing import Annotated, Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    GetJsonSchemaHandler,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from knotwork.support.errors import SpecError, explain

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Sparse = Any
"""A scipy.sparse.csr_array."""
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
_MOST_LISTED = 100_000
_Scalar = TypeVar("_Scalar", bound=np.generic)


class Record(BaseModel):
    """`model_dump()` gives only dicts, tuples, numbers, strings and arrays, and `model_validate` reads them."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def descriptions(cls) -> dict[str, str]:
        """The fields' docstrings. pydantic would read them at import, and take a quarter of its time."""
        texts = ChainMap(*map(_docstrings, cls.__mro__[: cls.__mro__.index(Record)]))
        return {field.alias or name: text for name, field in cls.model_fields.items() if (text := texts.get(name))}

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema, texts = handler(core_schema), cls.descriptions()
        for name, own in handler.resolve_ref_schema(schema).get("properties", {}).items():
            if name in texts:
                own.setdefault("description", texts[name])
        return schema

    @classmethod
    def from_user(cls, fields: Any) -> Self:
        """Validate what a user gave, raising SpecError."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise SpecError(explain(error)) from None


@cache
def _docstrings(record: type) -> dict[str, str | None]:
    """What follows each field that a class declares."""
    try:
        [definition] = ast.parse(dedent(inspect.getsource(record))).body
    except (OSError, TypeError):  # it was made at run time
        return {}
    texts: dict[str, str | None] = {}
    for field, after in pairwise([*cast(ast.ClassDef, definition).body, ast.Pass()]):
        if isinstance(field, ast.AnnAssign):
            text = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else None
            texts[ast.unparse(field.target)] = text and inspect.cleandoc(text)
    return texts


class Notice(Record):
    """Something the user should know about a result."""

    code: str
    message: str


def read_only(array: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """A view that cannot be written. Kernels compile once per array type, and this flag is part of the type."""
    view = array.view()
    view.setflags(write=False)
    return view


def require(condition: object, complaint: str) -> None:
    """For validators. Kernels do not check bounds, so an imported model's shapes are checked instead."""
    if not condition:
        raise ValueError(complaint)


class _Packed(Record):
    """A large array in JSON: its little-endian bytes, which take half the room of digits and a tenth of the time."""

    shape: tuple[NonNegativeInt, ...]
    base64: str


def _as_json(array: NDArray[Any]) -> Any:
    if array.size <= _MOST_LISTED:
        return array.tolist()
    return {"shape": array.shape, "base64": b64encode(array.astype(array.dtype.newbyteorder("<")).data).decode()}


def _array(value: Any, dtype: type[np.generic], dimensions: int) -> NDArray[Any]:
    if isinstance(value, dict):
        packed = _Packed.model_validate(value)
        value = np.frombuffer(b64decode(packed.base64), np.dtype(dtype).newbyteorder("<")).reshape(packed.shape)
    array = np.asarray(value)
    if array.size == 0:  # JSON cannot tell an empty matrix from an empty list
        array = np.empty(array.shape + (0,) * (dimensions - array.ndim), dtype)
    if array.ndim != dimensions or array.dtype.kind not in ("iuf" if dtype is np.float64 else "iu"):
        raise ValueError(f"must be a {dimensions}-d array of numbers")
    require(np.count_nonzero(np.isfinite(array)) == array.size, "must hold finite numbers only")
    return read_only(np.ascontiguousarray(array, dtype))


_AS_JSON = PlainSerializer(_as_json, when_used="json")
StoredVector = Annotated[Vector, PlainValidator(partial(_array, dtype=np.float64, dimensions=1)), _AS_JSON]
StoredMatrix = Annotated[Matrix, PlainValidator(partial(_array, dtype=np.float64, dimensions=2)), _AS_JSON]
StoredIndices = Annotated[Indices, PlainValidator(partial(_array, dtype=np.int64, dimensions=1)), _AS_JSON]
