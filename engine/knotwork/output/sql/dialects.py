"""Where databases differ. sqlglot spells each name, text and template, and the table here holds what it cannot.

A template is translated once and then filled in, so a large model never becomes a syntax tree.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from knotwork.methods.results import Input
from knotwork.output.sql.text import LONGEST, number
from knotwork.support.errors import LimitError, SpecError

Dialect = Literal[
    "standard",
    "sqlite",
    "duckdb",
    "postgres",
    "postgresql",
    "mysql",
    "mariadb",
    "bigquery",
    "snowflake",
    "sqlserver",
    "tsql",
]
_SUBQUERY = "(SELECT {value} FROM ({selects}) AS {name})"
_RANK = " ORDER BY 1 LIMIT 1 OFFSET {rank})"
_OPEN, _CLOSE = "\0<", "\0>"  # no name or text may hold a NUL
_SLOW_TO_COMPARE = 500_000  # characters


@dataclass(frozen=True)
class Database:
    """The templates here are in the database's own words. `{0}` is a column."""

    dialect: str
    """sqlglot's name for it."""
    as_text: str
    """Text that equals no other, whatever the column's collation. Unless `is_default`, ASCII sorts by its codes."""
    microseconds: str = ""
    """Since 1970."""
    date_part: str = "EXTRACT({part} FROM {0})"
    as_number: str = "CAST({0} AS DOUBLE)"
    is_no_number: str = ""
    """For a numeric column that holds text such as 'NA'."""
    is_nan: str = "{0} <> 0 AND {0} = -{0}"  # these databases hold NaN equal to itself
    nan_as_null: str = "NULLIF({0}, 'NaN')"
    """Only where there is an `is_nan`."""
    is_blank: str = "COALESCE(LENGTH({text}), 0) = 0"
    constant: str = "{}"
    compares_constants: bool = False
    """SQLite compares each constant with all those before it, unless it is in a function."""
    name_quote: str = ""
    bytes_for_text: Callable[[str], str | None] = lambda word: None
    once: str = _SUBQUERY
    """A `value` that uses another, which is written only once."""
    variable: str = "{name}.v"
    """How that value calls it."""
    ranked: str = _SUBQUERY[:-1] + _RANK
    tells_case: bool = False
    """Whether columns x and X can both exist."""
    stops_at_underflow: bool = False
    is_default: bool = False
    longest: int = LONGEST
    has_small_parser: bool = False

    def write(self, template: str, *arguments: str) -> str:
        """From sqlglot's own SQL."""
        return _translated(template, self.dialect).format(*arguments)

    def double(self, sql: str) -> str:
        return self.write("CAST({0} AS DOUBLE)", sql)

    def number(self, value: float) -> str:
        return self._marked(self.constant.format(number(value)))

    def _marked(self, constant: str) -> str:
        """Whether to hide it in a function is known only when the whole is `finished`."""
        return f"{_OPEN}{constant}{_CLOSE}" if self.compares_constants else constant

    def name(self, word: str) -> str:
        if self.is_default and "\\" in word:
            raise SpecError(
                f"Column {word!r} has a backslash in its name, which databases read in two ways. Set dialect."
            )
        if self.name_quote:
            return self.name_quote + _spellable(word).replace(self.name_quote, self.name_quote * 2) + self.name_quote
        return _spelled(_sqlglot().exp.Identifier(this=_spellable(word), quoted=True), self.dialect)

    def literal(self, level: str | float) -> str:
        if not isinstance(level, str):
            return self.number(level)
        if spelled := self.bytes_for_text(_spellable(level)):
            return spelled
        # Some settings make a backslash escape a quote. A space keeps the two apart until RTRIM removes it.
        *heads, tail = re.split(r"(?<=\\)(?='|\Z)", level) if self.dialect == "postgres" else [level]
        trimmed = "".join(f"RTRIM({self._quoted(head + ' ')}) || " for head in heads)
        return f"({trimmed}{self._quoted(tail)})" if heads else self._marked(self._quoted(tail))

    def _quoted(self, text: str) -> str:
        return str(_generator(self.dialect).sql(_sqlglot().exp.Literal.string(text)))

    def finished(self, marked: str) -> str:
        sql = marked.replace(_OPEN, "").replace(_CLOSE, "")
        if len(sql) > _SLOW_TO_COMPARE:
            sql = marked.replace(_OPEN, "COALESCE(").replace(_CLOSE, ", NULL)")
        if len(sql) > self.longest:
            raise LimitError(
                f"The SQL would pass this database's limit of {self.longest} characters. Export a smaller model."
            )
        if self.has_small_parser:
            _check_for_sql_server(sql)
        return sql


_JSON_ROWS = "(SELECT {value} FROM JSON_TABLE(JSON_ARRAY({values}), '$[*]' COLUMNS (v DOUBLE PATH '$')) AS {name})"
_ARRAY_ROWS = "(SELECT {value} FROM UNNEST([{values}]) AS {name})"
_POSTGRES = Database(
    "postgres",
    as_text='(CAST({0} AS TEXT) COLLATE "C")',
    microseconds="EXTRACT(EPOCH FROM {0}) * 1000000",
    date_part="EXTRACT({part} FROM TO_TIMESTAMP(EXTRACT(EPOCH FROM {0})) AT TIME ZONE 'UTC')",
    as_number="CAST({0} AS DOUBLE PRECISION)",
    is_no_number="{number} <> {0}",  # a column of text is refused before any row is read
    once="(SELECT {value} FROM ({selects} OFFSET 0) AS {name})",  # or the planner would copy it into each use
    stops_at_underflow=True,
    tells_case=True,
)
_MYSQL = Database(
    "mysql",
    as_text="CAST(CONVERT({0} USING utf8mb4) AS BINARY)",
    microseconds="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0})",
    is_no_number="CONCAT({0}) NOT REGEXP '^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$'",
    is_nan="",
    # Bytes mean the same under every sql_mode and every character set of a connection.
    bytes_for_text=lambda word: None if re.fullmatch(r"[ -\[\]-~]*", word) else f"X'{word.encode().hex()}'",
    once=_JSON_ROWS,  # in MariaDB a derived table cannot see the row
    ranked=_JSON_ROWS[:-1] + _RANK,
)
_SQL_SERVER = Database(
    "tsql",
    as_text="CAST(CAST({0} AS NVARCHAR(4000)) AS VARBINARY(8000))",  # every collation ignores trailing spaces
    microseconds="DATEDIFF_BIG(MICROSECOND, CAST('1970-01-01' AS DATETIMEOFFSET), CAST({0} AS DATETIMEOFFSET))",
    date_part="DATEPART({part}, SWITCHOFFSET(CAST({0} AS DATETIMEOFFSET), 0))",
    as_number="TRY_CAST({0} AS FLOAT)",
    is_no_number="{number} IS NULL OR CAST({0} AS NVARCHAR(4000)) = ''",
    is_nan="",
    is_blank="COALESCE(DATALENGTH({text}), 0) = 0",
    bytes_for_text=lambda word: "0x" + word.encode("utf-16-le").hex(),
    ranked=_SUBQUERY[:-1] + " ORDER BY 1 OFFSET {rank} ROWS FETCH NEXT 1 ROWS ONLY)",
    has_small_parser=True,
)
DATABASES: dict[Dialect, Database] = {
    "standard": Database(
        "postgres",
        as_text="(CAST({0} AS VARCHAR) || '')",  # only SQLite drops a collation so, hence a safeguard
        as_number=_POSTGRES.as_number,
        is_no_number=_POSTGRES.is_no_number,
        stops_at_underflow=True,
        compares_constants=True,
        is_default=True,
    ),
    "sqlite": Database(
        "sqlite",
        as_text="(CAST({0} AS TEXT) COLLATE BINARY)",
        microseconds="ROUND((JULIANDAY({0}) - 2440587.5) * 864e5) * 1000",
        date_part="STRFTIME('%{code}', {0})",
        as_number="CAST({0} AS REAL)",
        is_no_number="TYPEOF({0}) <> 'integer' AND {number} <> {0}",
        is_nan="",
        compares_constants=True,
        name_quote="`",  # it reads a double-quoted name that it cannot find as text
    ),
    "duckdb": Database(
        "duckdb",
        as_text='(CAST({0} AS VARCHAR) COLLATE "C")',
        microseconds="EPOCH_US({0})",
        date_part="EXTRACT({part} FROM MAKE_TIMESTAMP(EPOCH_US({0})))",
        as_number="TRY_CAST({0} AS DOUBLE)",
        is_no_number="{number} IS NULL",
    ),
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "bigquery": Database(
        "bigquery",
        as_text="COLLATE(CAST({0} AS STRING), '')",
        microseconds="UNIX_MICROS(CAST({0} AS TIMESTAMP))",
        date_part="EXTRACT({part} FROM CAST({0} AS TIMESTAMP))",
        as_number="SAFE_CAST({0} AS FLOAT64)",
        is_no_number="{number} IS NULL",
        is_nan="IS_NAN({0})",
        nan_as_null="IF(IS_NAN({0}), NULL, {0})",
        once=_ARRAY_ROWS,
        variable="{name}",
        ranked=_ARRAY_ROWS[:-1] + _RANK,
        longest=1_000_000,
    ),
    "snowflake": Database(
        "snowflake",
        as_text="COLLATE(CAST({0} AS VARCHAR), '')",
        microseconds="DATE_PART(EPOCH_MICROSECOND, CAST({0} AS TIMESTAMP_NTZ))",
        date_part="EXTRACT({part} FROM CAST({0} AS TIMESTAMP_NTZ))",
        constant="{}::DOUBLE",  # or it would be a decimal, whose products are rounded
        # Its subqueries cannot see the row.
        once="CAST(GET(TRANSFORM([{values}], {name} DOUBLE -> {value}), 0) AS DOUBLE)",
        variable="{name}",
        ranked="CAST(GET(ARRAY_SORT([{values}]), {rank}) AS DOUBLE)",
        tells_case=True,
        longest=1_000_000,
    ),
    "sqlserver": _SQL_SERVER,
    "tsql": _SQL_SERVER,
}


def default_safeguards(inputs: Sequence[Input]) -> Iterator[str]:
    """Tests that never hold. The default dialect does not know where it will run, and these stop it where it errs."""
    default, sqlite = DATABASES["standard"], DATABASES["sqlite"]
    # Outside the three, double quotes may make text.
    yield """CAST("abs"(0 /* Outside SQLite, DuckDB and PostgreSQL, export with a dialect. */) AS VARCHAR) = ''"""
    # In SQLite they do for an absent column, and backticks do not. Only the other two nest comments, and so skip these.
    names = ", ".join(sqlite.name(each.name) for each in inputs if not re.search(r"/\*|\*/", each.name))
    yield f"0 /* /* SQLite must find these columns. */ * (0 IN ({names})) */* 1 /**/ + 0 = 1"
    # The three share no exact collation.
    for text in (default.as_text.format(default.name(each.name)) for each in inputs if each.type == "category"):
        yield (
            f"CAST(CASE WHEN SUBSTR({text}, 1, 0) || 'a' IN ('A', 'á') "
            "THEN 'This column ignores case or accents. Export with a dialect.' END AS INTEGER) = 0"
        )


def _sqlglot() -> Any:
    """Importing it would slow every start."""
    import sqlglot

    return sqlglot


def _spelled(node: Any, dialect: str) -> str:
    return str(node.sql(dialect, copy=False))


@cache
def _generator(dialect: str) -> Any:
    """Making one takes longer than spelling a text, which leaves it as it was."""
    return _sqlglot().Dialect.get_or_raise(dialect).generator()


@cache
def _translated(template: str, dialect: str) -> str:
    tree = _sqlglot().parse_one(re.sub(r"\{(\d)}", r"_\1", template))
    for division in tree.find_all(_sqlglot().exp.Div):  # of floats already, so it needs no cast
        division.set("typed", _sqlglot().Dialect.get_or_raise(dialect).TYPED_DIVISION)
    return re.sub(r"\b_(\d)", r"{\1}", _spelled(tree, dialect))


def _spellable(word: str) -> str:
    if "\0" in word:
        raise SpecError(f"{word!r} holds a NUL character, which SQL cannot spell. Rename it and fit again.")
    return word


def _check_for_sql_server(sql: str) -> None:
    depth = deepest = leaves = 0
    for word in re.findall(r"\[(?:[^]]|]])*]|\bCASE\b|\bEND\b|\b\d[\w.]*(?:[-+]\d+)?", sql):
        depth += (word == "CASE") - (word == "END")
        deepest, leaves = max(deepest, depth), leaves + (word not in ("CASE", "END"))
    if deepest > 10:
        raise LimitError(f"SQL Server nests CASE 10 deep, and this model needs {deepest}. Export a simpler model.")
    if leaves > 65_535:
        raise LimitError(
            f"SQL Server takes 65,535 names and constants in an expression, and this model needs {leaves:,}. "
            "Export a smaller model."
        )
