"""From text cells to numbers, dates, booleans or labels.

A sample of a column suggests its kind, but every cell must agree. If some do not, the column stays text with
the others spelled the plain way, and the engine names the stray cell's row once a model uses the column.
"""

import re
from collections.abc import Callable, Sequence

import polars as pl

from knotwork.hosting import may_be_months, unreadable
from knotwork_service.tables import spelling
from knotwork_service.tables.options import DateOrder, Decimal, Reading, ReadOptions
from knotwork_service.tables.spelling import DAY, EITHER_MARK, NUMBER, TERM, UNITS, iso_day

PADDING = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"
_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
_NO_LABEL = ["NA", "N/A", "n/a", "<NA>", "NULL", "null", "NaN", "nan", "\\N", *_ERRORS]
NO_VALUE = [*_NO_LABEL, "na", "n.a.", "N.A.", "Null", "None", "none", "NaT", ".", "?"]
_TRUTHS = {"true": True, "false": False}
_SAMPLE = 60
_LONG_ID = r"^[0-9]{18,}$"


def noted_unreadable(cells: pl.Series, holds: str, notes: list[str]) -> pl.Series:
    notes.append(f"Column {cells.name!r} holds {holds}.")
    return unreadable(cells.name, len(cells), holds)


def without_marks(column: pl.Series, options: ReadOptions) -> pl.Series:
    """A typed column, less the values that `missing` names."""
    if options.missing is None:
        return column
    if column.dtype.is_numeric():
        return column.set(column.cast(pl.Float64).is_in(options.marked_numbers).fill_null(False), None)
    if column.dtype in (pl.Date, pl.Datetime):
        moments = spelling.parse_iso(pl.Series(options.marks)).drop_nulls().cast(pl.Datetime("us"))
        return column.clone().scatter(column.cast(pl.Datetime("us")).is_in(moments.implode()).arg_true(), None)
    if column.dtype not in (pl.String, pl.Enum):
        return column
    text = column.cast(pl.String)
    return text.set(_is_marked(text, options), None).cast(column.dtype)


def frame_without_marks(frame: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    return pl.DataFrame([without_marks(column, options) for column in frame])


def _is_marked(cells: pl.Series, options: ReadOptions) -> pl.Series:
    """Under either decimal mark. A cell such as 1,000 is left until the file has shown which it uses."""
    values = cells.str.replace_many(["−", ","], ["-", "."]).cast(pl.Float64, strict=False)
    by_value = values.is_in(options.marked_numbers) & ~cells.str.contains(EITHER_MARK)
    return (by_value | cells.is_in(options.marks)).fill_null(False)


def _without_nan(numbers: pl.Series) -> pl.Series:
    return numbers.fill_nan(None) if numbers.dtype.is_float() and numbers.is_nan().any() else numbers


class _UnclearError(Exception):
    """Completes the sentence "Column 'x' holds ..."."""


class ColumnReader:
    """Reads one file's columns. A column that does not show its conventions follows the others."""

    def __init__(self, cells: pl.DataFrame, options: ReadOptions, reading: Reading) -> None:
        self.decimal, self.date_order = options.decimal, options.date_order
        self.notes: list[str] = []
        self._options, self._reading = options, reading
        samples = [_sample(column) for column in cells]
        if options.missing is not None:  # a mark proves nothing about the file's own numbers
            samples = [
                without_marks(pl.Series(each, dtype=pl.String), options).drop_nulls().to_list() for each in samples
            ]
        numbers = [cell for sample in samples if _mostly(spelling.is_number, sample) for cell in sample]
        self._marks = self._marks_in(pl.Series(numbers, dtype=pl.String))
        dates = [_best_orders(sample) for sample in samples if _mostly(spelling.is_date, sample)]
        self._orders = {orders[0] for orders in dates if len(orders) == 1}

    def read(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric():
            return _without_nan(cells)
        no_value = no_label = self._options.marks
        points_are_decimal = self._options.decimal == "point" or not (
            self._options.decimal or "comma" in self._marks or self._reading.delimiter == ";"
        )
        if self._options.missing is None:
            no_value, no_label = NO_VALUE, _NO_LABEL
        if levels := self._options.levels(cells.name):
            labels = _without(cells.str.strip_chars(PADDING), list({"", *no_label} - set(levels)))
            is_known = labels.is_in(levels)
            if is_known.all() or (is_known.any() and _mostly(spelling.is_number, _sample(labels))):
                return labels
        is_plain = points_are_decimal and self._options.missing is None
        if is_plain and (numbers := _as_numbers(cells, no_value)) is not None:
            return self._unless_codes(cells, numbers)
        cells = _without(without_marks(cells.str.strip_chars(PADDING), self._options), [""])
        values = _without(cells, no_value)
        sample = _sample(values)
        try:
            if not sample or _mostly(spelling.is_number, sample):
                return self._numbers(values, sample, points_are_decimal)
            if _mostly(spelling.is_date, sample):
                return self._dates(values)
            if _mostly(lambda cell: spelling.iso_month(cell) or re.match(TERM, cell), sample):
                months = values.str.replace(TERM, "${1}-0${2}")
                if may_be_months(months.drop_nulls().unique()) and not self._may_be_terms(values):
                    return self._months(months)
        except _UnclearError as error:
            return noted_unreadable(cells, str(error), self.notes)
        if sample[0].lower() in _TRUTHS and (lower := values.str.to_lowercase()).is_in(list(_TRUTHS)).all():
            return lower == "true"
        return self._labels(cells, no_label)

    def _numbers(self, cells: pl.Series, sample: list[str], points_are_decimal: bool) -> pl.Series:
        if points_are_decimal and (numbers := _as_numbers(cells)) is not None:
            return self._unless_codes(cells, numbers)
        text = cells
        unit = next((unit for unit in UNITS if _mostly(re.compile(f"[{unit}]").search, sample)), None)
        if unit:
            text = text.str.replace(rf"\s*[{unit}]\s*", "")
        text = spelling.with_plain_signs(text)
        text = spelling.with_plain_point(text, self._mark(text, points_are_decimal))
        if unit == "%":  # as the spreadsheet itself holds it
            text = (text + "e-2").zip_with(cells.str.ends_with("%"), text)
        if (numbers := _as_numbers(text)) is not None:
            return self._unless_codes(cells, numbers) if text.equals(cells) else numbers
        return self._with_strays(cells, text, text.cast(pl.Float64, strict=False))

    def _unless_codes(self, cells: pl.Series, numbers: pl.Series) -> pl.Series:
        """Where both 1.1 and 1.10 occur, the text stays. A curve reads it as numbers, and `factor` as two labels."""
        if not numbers.dtype.is_float() or not spelling.may_be_codes(_sample(cells.head(_SAMPLE))):
            return numbers
        if not (numbers.filter(cells.str.ends_with("0")) % 1).sum():  # no 1.10, which is quick to see
            return numbers
        distinct = cells.unique().sort()
        values = distinct.cast(pl.Float64, strict=False)
        twins = distinct.filter(values.is_duplicated() & (values % 1 != 0))
        if twins.is_empty():
            return numbers
        self.notes.append(f"Column {cells.name!r} holds {twins[0]} and {twins[1]}, which as labels are different.")
        return cells.set(numbers.is_null(), None)

    def _marks_in(self, cells: pl.Series) -> dict[Decimal, str]:
        """The decimal marks that some cell proves, each with such a cell."""
        if self._reading.format == "xlsx":  # a true number has no spelling
            cells = cells.filter(cells.str.contains(",", literal=True))
        point, comma = (cells.str.contains(pattern) for pattern in NUMBER.values())
        proofs = zip(NUMBER, (cells.filter(point & ~comma), cells.filter(comma & ~point)), strict=True)
        return {mark: proof[0] for mark, proof in proofs if len(proof)}

    def _mark(self, cells: pl.Series, points_are_decimal: bool) -> Decimal:
        if self._options.decimal:
            return self._options.decimal
        marks = self._marks_in(cells)
        if len(marks) == 2:
            row = (cells.index_of(marks["comma"]) or 0) + 1
            raise _UnclearError(f"both {marks['point']} and, in row {row}, {marks['comma']}; use one mark")
        unclear = cells.filter(cells.str.contains(EITHER_MARK))
        pointed = unclear.str.contains(".", literal=True)
        if not marks and (unclear.is_empty() or (points_are_decimal and pointed.all())):
            return "point"
        marks = marks or self._marks
        # Only beside semicolons is a decimal comma so usual that it can turn 1.234 into thousands.
        if len(marks) != 1 or ("comma" in marks and pointed.any() and self._reading.delimiter != ";"):
            raise _UnclearError(f"{unclear[0]}, which may be decimals or thousands; set `decimal`")
        self.decimal = next(iter(marks))
        return self.decimal

    def _dates(self, cells: pl.Series) -> pl.Series:
        text = cells
        if (cells.str.find("-", literal=True) == 4).sum() < cells.count():  # not all are 2024-...
            days = cells.str.extract(DAY, 0)
            distinct = days.drop_nulls().unique(maintain_order=True).to_list()
            order = self._order(distinct)
            iso = days.replace_strict(distinct, [iso_day(day, order) for day in distinct], return_dtype=pl.String)
            text = iso + cells.str.replace(DAY + ",?", "")
        return self._iso_dates(cells, text)

    def _may_be_terms(self, cells: pl.Series) -> bool:
        """Then 2020-10 is a label too. A cell such as 2020-01 shows that all are months."""
        terms = cells.filter(cells.str.contains(TERM))
        if terms.is_empty() or self._options.date_order == "ymd" or cells.str.contains(r"^\d{4}-0\d$").any():
            return False
        self.notes.append(
            f"Column {cells.name!r} holds labels such as {terms[0]}. For months, set `date_order` to ymd."
        )
        return True

    def _months(self, cells: pl.Series) -> pl.Series:
        distinct = cells.drop_nulls().unique().to_list()
        days = [spelling.iso_month(month) for month in distinct]
        is_short = [re.fullmatch(r"[A-Za-z]+[- ](\d\d)", month) for month in distinct]
        if all(is_short) and max(int(each[1]) for each in is_short if each) <= 31 and not self._options.date_order:
            fix = "set `date_order` to dmy if it is a month"
            raise _UnclearError(f"{min(distinct)}, which may be a month or a day without its year; {fix}")
        return self._iso_dates(cells, cells.replace_strict(distinct, days, return_dtype=pl.String))

    def _iso_dates(self, cells: pl.Series, text: pl.Series) -> pl.Series:
        dates = spelling.parse_iso(text)
        if dates.null_count() == cells.null_count():
            return dates
        return self._with_strays(cells, dates.cast(pl.String), dates)

    def _order(self, days: list[str]) -> DateOrder:
        if self._options.date_order:
            return self._options.date_order
        orders = _best_orders(days)
        unclear = next((day for day in days if len({iso_day(day, order) for order in orders}) > 1), None)
        if unclear:
            if len(self._orders) != 1 or not self._orders <= set(orders):
                fix = f"set `date_order` to {' or '.join(orders)}"
                raise _UnclearError(f"{unclear}, which may be one of several days; {fix}")
            orders = list(self._orders)
        if len(orders) == 1:
            self.date_order = orders[0]
        return orders[0]

    def _with_strays(self, cells: pl.Series, plain: pl.Series, values: pl.Series) -> pl.Series:
        strays = (values.is_null() & cells.is_not_null()).arg_true()
        if strays.is_empty():  # codes such as 007
            return cells
        first = f"{cells[strays[0]][:60]!r} in row {strays[0] + 1}"
        if len(strays) >= values.count() and _mostly(spelling.is_value, _sample(cells.gather(strays))):
            # As text, the column would pass for a category.
            raise _UnclearError(f"{first} and more that cannot be read; check them, `decimal` and `date_order`")
        kind = "numbers" if values.dtype.is_numeric() else "dates"
        self.notes.append(f"Column {cells.name!r} is text, though mostly {kind}: it holds {first}.")
        return plain.zip_with(values.is_not_null(), cells)

    def _labels(self, cells: pl.Series, marks: list[str]) -> pl.Series:
        is_free_text = len(cells) > 10_000 and cells.head(10_000).n_unique() > 5_000
        labels = cells if is_free_text else cells.unique(maintain_order=True)
        accented = labels.filter(labels.str.len_bytes() > labels.str.len_chars())
        if (accented.str.normalize("NFC") != accented).any():  # macOS writes é as e and an accent
            cells, labels = cells.str.normalize("NFC"), labels.str.normalize("NFC")
        found = labels.filter(labels.is_in(marks)).unique(maintain_order=True).to_list()
        maybe_code = self._options.missing is None and "NA" in found  # Namibia, North America
        if maybe_code and (labels.str.contains("^[A-Z]{2}$") & (labels != "NA")).any():
            found.remove("NA")
            self.notes.append(f"Column {cells.name!r} holds codes, so NA is one. Set `missing` if not.")
        if found:
            self.notes.append(f"In column {cells.name!r}, {found[0]} is missing. Set `missing` if not.")
        if not is_free_text:
            seen: dict[str, str] = {}
            labels = labels.drop_nulls().head(10_000)
            keys = labels.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
            for key, label in zip(keys, labels, strict=True):
                if seen.setdefault(key, label) != label:
                    pair = f"{seen[key][:60]!r} and {label[:60]!r}"
                    self.notes.append(f"Column {cells.name!r} holds {pair}, which count as different labels.")
                    break
        return _without(cells, found)


def _sample(cells: pl.Series) -> list[str]:
    cells = cells.drop_nulls()
    spread = (cell.strip(PADDING) for cell in cells.gather_every(len(cells) // _SAMPLE + 1).cast(pl.String))
    return [cell[:100] for cell in spread if cell]


def _mostly(test: Callable[[str], object], sample: list[str]) -> bool:
    return 2 * sum(map(bool, map(test, sample))) > len(sample)


def _without(cells: pl.Series, marks: list[str]) -> pl.Series:
    return cells.set(found, None) if marks and (found := cells.is_in(marks)).any() else cells


def _as_numbers(cells: pl.Series, marks: Sequence[str] = ()) -> pl.Series | None:
    """None unless every cell is a plain number or a mark. Codes of one width, such as 007, are not."""
    for dtype in (pl.Int64, pl.Float64) if cells.count() else (pl.Float64,):
        for part in (cells.head(_SAMPLE), cells):
            numbers = part.cast(dtype, strict=False)
            if numbers.has_nulls() and not part.filter(numbers.is_null()).is_in(marks).all():
                break
        else:
            zeros = dtype == pl.Int64 and cells.str.starts_with("0").any()
            lengths = cells.filter(numbers.is_not_null()).str.len_bytes() if zeros else None
            are_codes = lengths is not None and lengths[0] > 2 and (lengths == lengths[0]).all()
            return (
                None if are_codes or (dtype == pl.Float64 and _are_long_ids(cells, numbers)) else _without_nan(numbers)
            )
    return None


def _are_long_ids(cells: pl.Series, numbers: pl.Series) -> bool:
    """Whole numbers that all have more digits than a float can hold."""
    first = numbers.is_not_null().arg_max() or 0
    if not (len(cells) and re.fullmatch(_LONG_ID, cells[first] or "")):
        return False
    return cells.filter(numbers.is_not_null()).str.contains(_LONG_ID).all()


def _best_orders(days: list[str]) -> list[DateOrder]:
    """The orders under which the most of these are dates. A short year leads only in forms like 24-01-31."""
    orders: list[DateOrder] = ["dmy", "mdy"]
    if any(re.match(r"\d\d-\d\d-\d\d\b", day) for day in days):
        orders.append("ymd")
    counts = [sum(iso_day(day, order) is not None for day in days) for order in orders]
    return [order for order, count in zip(orders, counts, strict=True) if count == max(counts)]
