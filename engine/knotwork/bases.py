"""The options of each kind of term. A method's spec and a formula's call take the same ones."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from knotwork.dates import parse_days
from knotwork.records import Record, require


def _position(value: Any) -> Any:
    is_date = isinstance(value, str) and parse_days(value) is not None
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
    require(is_date or is_number, "must be a finite number or an ISO date")
    return value


Position = Annotated[float | str, BeforeValidator(_position)]
Positions = Annotated[tuple[Position, ...], Field(max_length=1000)]
Placement = Literal["quantile", "uniform", "adaptive"]
Size = Annotated[int, Field(ge=1, le=1000)]
SplineDegree = Annotated[int, Field(ge=1, le=10)]
Shape = Literal["increasing", "decreasing", "convex", "concave"]
BasisSize = Annotated[int, Field(ge=3, le=1000)]


class Polynomial(Record):
    function: ClassVar[str] = "poly"
    size_field: ClassVar[str] = "degree"

    degree: Annotated[int, Field(ge=1, le=30)] | None = None
    """The highest power. Left out, it is chosen by cross-validation."""
    raw: bool = False
    """Report coefficients of plain powers instead of orthogonal polynomials. The fit is the same."""


class Knotted(Record):
    """Polynomial pieces that meet at knots, which are either listed or counted and placed."""

    function: ClassVar[str]
    size_field: ClassVar[str]
    knots_field: ClassVar[str] = "knots"

    placement: Placement = "quantile"
    """Where knots go when they are not listed."""

    @property
    def size_without_knots(self) -> int:
        return 1

    @property
    def piece_degree(self) -> int:
        return getattr(self, "degree", 3)

    @property
    def repeats(self) -> int:
        """The coefficients that each knot adds."""
        return 1

    @property
    def coefficient_count(self) -> int:
        """With the intercept."""
        return self.piece_degree + 1 + self.repeats * (self.knot_count or 0)

    @property
    def listed_knots(self) -> tuple[float | str, ...] | None:
        knots: tuple[float | str, ...] | None = getattr(self, self.knots_field)
        return knots

    @property
    def knot_count(self) -> int | None:
        """The number of inner knots; None if it is still to be chosen."""
        size: int | None = getattr(self, self.size_field)
        if size is None:
            return None if self.listed_knots is None else len(self.listed_knots)
        return size - self.size_without_knots

    @model_validator(mode="after")
    def _size_and_knots_agree(self) -> Self:
        count, listed = self.knot_count, self.listed_knots
        require((count or 0) >= 0, f"{self.size_field} must be at least {self.size_without_knots}")
        if listed is not None:
            require(len(listed) == count, f"{self.knots_field} and {self.size_field} disagree; give only one")
        return self


class Step(Knotted):
    function = "step"
    size_field = "bins"
    knots_field = "cuts"

    cuts: Positions | None = None
    """Where the level changes. A value on a cut belongs to the bin on its right."""
    bins: Size | None = None
    """With no `cuts` either, it is chosen by cross-validation."""

    @property
    def piece_degree(self) -> int:
        return 0


class Piecewise(Knotted):
    function = "piecewise"
    size_field = "pieces"

    degree: SplineDegree = 3
    continuity: Literal["none", "value", "slope", "curvature"] = "value"
    """What neighbouring pieces share at a knot."""
    knots: Positions | None = None
    pieces: Size | None = None
    """With no `knots` either, it is chosen by cross-validation."""

    @property
    def shared_derivatives(self) -> int:
        return ("none", "value", "slope", "curvature").index(self.continuity)

    @property
    def repeats(self) -> int:
        return self.degree + 1 - self.shared_derivatives

    @model_validator(mode="after")
    def _pieces_can_differ(self) -> Self:
        require(
            self.shared_derivatives <= self.degree,
            f"continuity {self.continuity!r} needs a degree of at least {self.shared_derivatives}",
        )
        return self


class RegressionSpline(Knotted):
    function = "bs"
    size_field = "df"

    degree: SplineDegree = 3
    knots: Positions | None = None
    df: Size | None = None
    """The number of columns: degree + inner knots. With no `knots` either, it is chosen by cross-validation."""

    @property
    def size_without_knots(self) -> int:
        return self.degree


class NaturalSpline(Knotted):
    function = "ns"
    size_field = "df"

    knots: Positions | None = None
    df: Size | None = None
    """The number of columns: 1 + inner knots. With no `knots` either, it is chosen by cross-validation."""

    @property
    def coefficient_count(self) -> int:
        return 2 + (self.knot_count or 0)


class Smooth(Record):
    """`s(x)`: a penalised cubic spline."""

    k: BasisSize | None = None
    df: Annotated[float, Field(ge=1, le=150)] | None = None
    period: Annotated[float, Field(gt=0)] | None = None
    shape: Shape | None = None
    placement: Literal["quantile", "blended"] = "quantile"

    @model_validator(mode="after")
    def _options_go_together(self) -> Self:
        require(not (self.period and self.shape), "a curve with a period cannot have a shape")
        require(not (self.period and self.k == 3), "a curve with a period needs k of at least 4")
        return self


class Tensor(Record):
    """`te(x, z)`, or `ti(x, z)` for the interaction alone."""

    k: tuple[BasisSize, ...] | None = None
    interaction_only: bool = False


class RandomIntercepts(Record):
    """`re(g)`."""


Smoother = Smooth | Tensor | RandomIntercepts
Basis = Polynomial | Knotted | Smoother
