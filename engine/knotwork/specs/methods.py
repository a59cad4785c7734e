"""Specs: what to fit. `method` picks the kind."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from knotwork.design.axes import Asinh
from knotwork.expressions.syntax import Node, names, parse, with_options
from knotwork.families.cox import Cox
from knotwork.families.family import Family
from knotwork.frames.needs import Use
from knotwork.specs.base import AdditiveSpec, BaseSpec, ColumnsSpec, FamilyName, Label, Names, OneTermSpec, formula_of
from knotwork.specs.formula import Formula, read_formula, without_dot
from knotwork.specs.statistics import with_statistics
from knotwork.specs.survival import names_survival
from knotwork.support.errors import SpecError, explain
from knotwork.support.records import Record, require
from knotwork.support.run import Limits, Run
from knotwork.tables.stream import Stream
from knotwork.terms.curve import Beyond, Rho
from knotwork.terms.piecewise import Piecewise
from knotwork.terms.plain import Plain
from knotwork.terms.polynomial import Polynomial
from knotwork.terms.regression_splines import NaturalSpline, RegressionSpline
from knotwork.terms.spec import Component
from knotwork.terms.step import Step

_Probability = Annotated[float, Field(gt=0, lt=1)]


class LinearSpec(AdditiveSpec, ColumnsSpec):
    """Straight lines and categories: R's `lm` and `glm`."""

    x_role = "any"

    method: Literal["linear"] = "linear"


class PolynomialSpec(Polynomial, OneTermSpec):
    """R's `poly`. Several columns give all their products up to the total degree."""

    nested_field = "degree"

    method: Literal["polynomial"] = "polynomial"


class StepSpec(Step, OneTermSpec):
    """One level per bin of x."""

    method: Literal["step"] = "step"
    x: str


class PiecewiseSpec(Piecewise, OneTermSpec):
    """One polynomial per piece of x."""

    method: Literal["piecewise_polynomial"] = "piecewise_polynomial"
    x: str


class RegressionSplineSpec(RegressionSpline, OneTermSpec):
    """R's `bs`."""

    method: Literal["regression_spline"] = "regression_spline"
    x: str


class NaturalSplineSpec(NaturalSpline, OneTermSpec):
    """R's `ns`: a cubic spline that goes straight beyond the data."""

    method: Literal["natural_spline"] = "natural_spline"
    x: str


class Parameters(Record):
    """A formula for each further parameter of the distribution, such as `~ s(age)`. One left out is a constant."""

    sigma: str | None = None
    """The spread, under a log link."""
    nu: str | None = None
    """The Box-Cox power."""
    tau: str | None = None
    """The Box-Cox t's degrees of freedom, under a log link."""
    phi: str | None = None
    """The beta family's precision, under a log link."""
    zero: str | None = None
    """The chance of a structural zero, under a logit link."""


class GamSpec(AdditiveSpec):
    """A sum of terms, as a formula: mgcv's `gam`, or `lm` and `glm` where there are no smooths."""

    method: Literal["gam"] = "gam"
    formula: str
    """For example `wage ~ ns(year, 4) + s(age) + education`."""
    criterion: Literal["reml", "gcv"] = "reml"
    """How smoothness is chosen."""
    quantiles: Annotated[tuple[_Probability, ...], Field(min_length=1, max_length=25)] | None = None
    """Also fit these conditional quantiles, in increasing order."""
    select: bool = False
    """Let each smooth shrink to zero, as mgcv's `select` does."""
    parameters: Parameters | None = None
    ties: Literal["efron", "breslow"] | None = None
    """How Cox regression treats events at one time. Left out, it is `efron`."""
    missing: Literal["drop", "effect"] = "drop"
    """For a row that misses an input: leave it out, or give that input's gaps an effect of their own."""

    @model_validator(mode="before")
    @classmethod
    def _survival_means_cox(cls, fields: Any) -> Any:
        is_survival = isinstance(fields, dict) and names_survival(str(fields.get("formula")))
        return {"family": "cox"} | fields if is_survival else fields

    @model_validator(mode="after")
    def _options_go_together(self) -> Self:
        require(self.is_survival or not self.ties, "ties is for Cox regression, whose response is Surv(time, event)")
        require(not (self.is_survival and self.penalty), "ridge and lasso are not built for Cox regression")
        if self.distribution.parameter_name:
            require(self.criterion == "reml", f"family {self.family!r} needs criterion 'reml'")
        if self.quantiles:
            require(list(self.quantiles) == sorted(set(self.quantiles)), "quantiles must increase")
            require(self.distribution.is_least_squares, "quantiles assume no distribution; leave family and link out")
            require(not self.penalty, "quantiles cannot be combined with a penalty")
        return self

    def as_formula(self) -> Formula:
        formula = read_formula(self.formula)
        if formula.trials and not self.distribution.is_chance:
            raise SpecError("cbind(successes, failures) needs family 'binomial'. Fit several responses one at a time.")
        return formula

    def on_rows(self, stream: Stream, run: Run) -> Self:
        formula = with_statistics(without_dot(self.formula, stream.names), stream, run)
        return self if formula is self.formula else self.model_copy(update={"formula": formula})

    @property
    def parameter_formulas(self) -> dict[str, Formula]:
        return {name: formula_of(self.for_parameter(name)) for name in self.given_parameters}

    @property
    def given_parameters(self) -> tuple[str, ...]:
        return tuple(name for name, text in self.parameters or () if text is not None)

    def for_parameter(self, name: str) -> "GamSpec":
        """A plain spec with that parameter's terms."""
        terms = (getattr(self.parameters, name, None) or "1").strip().removeprefix("~")
        return GamSpec(formula=f"{formula_of(self).response.text} ~ {terms}", select=self.select)

    @property
    def is_survival(self) -> bool:
        return bool(names_survival(self.formula))

    @property
    def fills_gaps(self) -> bool:
        return self.missing == "effect"

    @property
    def shrinks_smooths(self) -> bool:
        return self.select

    @property
    def uses_gcv(self) -> bool:
        return self.criterion == "gcv"

    @property
    def probabilities(self) -> tuple[float, ...]:
        return self.quantiles or ()

    def check_limits(self, limits: Limits) -> None:
        for text in (self.formula, *filter(None, dict(self.parameters or ()).values())):
            limits.check_formula(text)

    def with_terms(self, terms: Sequence[Node]) -> Self:
        return self.model_copy(update={"formula": " + ".join(node.text for node in (parse(self.formula), *terms))})

    def with_options(self, options: Mapping[Node, Mapping[str, Any]]) -> Self:
        root = formula_of(self).root
        return self.model_copy(update={"formula": with_options(root, options).text}) if root and options else self


class SmoothingSplineSpec(ColumnsSpec):
    """R's `smooth.spline`, with a knot at every distinct x. Give at most one of df, lambda and criterion."""

    method: Literal["smoothing_spline"] = "smoothing_spline"
    x: str
    df: Annotated[float, Field(ge=2)] | None = None
    """The smoother's trace, line included."""
    lambda_: Annotated[float, Field(gt=0)] | None = Field(default=None, alias="lambda")
    """Multiplies the integral of the squared second derivative, in x's own units."""
    criterion: Literal["reml", "gcv", "loocv"] | None = None
    """How lambda is chosen when neither it nor df is given. Left out, it is REML with guards for ties and skew."""
    asinh: Asinh | None = None
    """A centre and a width: the curve is a spline in asinh((x - centre) / width), a logarithm away from the centre."""
    beyond: Beyond | None = None
    """What the curve goes on along, outside the data. Left out, it is `tangent` if df, lambda or criterion is given."""
    rho: Rho | None = None
    """The correlation of errors one step apart in x, for which bands and tests allow. It needs df or lambda."""

    @model_validator(mode="after")
    def _one_way_to_smooth(self) -> Self:
        given = [self.df, self.lambda_, self.criterion]
        require(given.count(None) >= 2, "give only one of df, lambda and criterion")
        require(self.rho is None or self.df or self.lambda_, "rho needs df or lambda; or leave all three out")
        return self


class LoessSpec(ColumnsSpec):
    """R's `loess`: local regression on one to four numeric columns."""

    method: Literal["loess"] = "loess"
    span: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """The share of rows in each window. Left out, it is chosen by cross-validation."""
    degree: Annotated[int, Field(ge=0, le=2)] = 2
    robust: bool = False
    """Discount outliers by reweighting three times."""

    @model_validator(mode="after")
    def _at_most_four_columns(self) -> Self:
        require(len(self.predictors) <= 4, "x may name at most four columns")
        return self

    @property
    def left_out(self) -> list[str]:
        return ["span"] if self.span is None else []


class TreeSpec(ColumnsSpec):
    """R's `rpart`: a regression tree on numbers and categories."""

    x_role = "any"
    nested_field = "cp"

    method: Literal["tree"] = "tree"
    cp: Annotated[float, Field(ge=0, le=1)] | None = None
    """The price of a leaf, as a share of the root's squared error. Left out, it is cross-validated."""
    min_split: Annotated[int, Field(ge=2, le=10**9)] = 20
    """The fewest rows in a node that may be split."""
    min_leaf: Annotated[int, Field(ge=1, le=10**9)] = 7
    max_depth: Annotated[int, Field(ge=1, le=30)] = 30

    @property
    def left_out(self) -> list[str]:
        return ["cp"] if self.cp is None else []

    @property
    def has_leverages(self) -> bool:
        return False


class AutoSpec(BaseSpec):
    """A search for the family, the terms and their smoothness, which ends in a `gam`."""

    streams = True

    method: Literal["auto"] = "auto"
    y: str
    """The column to predict."""
    x: Names | None = None
    """The columns that it may use. Left out, all others."""
    family: FamilyName | None = None
    """Left out, it follows from the response."""
    event: Label | None = None
    """The label that a binomial model counts as 1."""
    exposure: str | None = None
    """A column to which the mean is proportional, such as time at risk."""
    interactions: Annotated[int, Field(ge=0, le=100)] | None = None
    """The most pairs of columns that may interact."""

    @property
    def predictors(self) -> tuple[str, ...]:
        return (self.x,) if isinstance(self.x, str) else self.x or ()

    @model_validator(mode="after")
    def _fields_go_together(self) -> Self:
        require(self.y not in self.predictors, f"{self.y!r} is both y and x")
        require(self.family not in ("cox", *Cox.spellings), "for Cox regression, use a gam for Surv(time, event)")
        require(self.series is None, "the automatic model takes rows as independent; remove series, or use a gam")
        return self

    def as_formula(self) -> Formula:
        """Only to say which columns it reads."""
        parts = tuple((Component(node, (Use(node, "any"),), Plain()),) for node in names(self.predictors))
        offsets = () if self.exposure is None else (Use(Node("call", "log", names([self.exposure])), "offset"),)
        return Formula(Node("name", self.y), parts, offsets)

    @property
    def distribution(self) -> Family:
        return GamSpec(formula="", family=self.family or "gaussian").distribution

    @property
    def fills_gaps(self) -> bool:
        return True

    @property
    def has_leverages(self) -> bool:
        return False


Spec = Annotated[
    LinearSpec
    | PolynomialSpec
    | StepSpec
    | PiecewiseSpec
    | RegressionSplineSpec
    | NaturalSplineSpec
    | SmoothingSplineSpec
    | LoessSpec
    | TreeSpec
    | GamSpec
    | AutoSpec,
    Field(discriminator="method"),
]
_SPEC: TypeAdapter[Spec] = TypeAdapter(Spec)


def read_spec(spec: Spec | Mapping[str, Any]) -> Spec:
    try:
        return _SPEC.validate_python(spec)
    except ValidationError as error:
        raise SpecError(explain(error)) from None
