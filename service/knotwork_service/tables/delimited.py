"""CSV and TSV, as far as a grid of text cells."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import polars as pl

from knotwork import DataError
from knotwork.hosting import check_in, reserve, thread_map
from knotwork_service.tables.columns import NO_VALUE
from knotwork_service.tables.layout import TOP_ROWS, find_header, make_table
from knotwork_service.tables.options import Reading, ReadOptions, TableLimits
from knotwork_service.tables.spelling import is_value, may_be_codes

_BYTES_PER_CELL = 16
_NOT_FOR_POLARS = re.compile(r'\Ax[\x01^]|\r[^\n]|[,;\t|] +"')  # it sees zlib, no line end, and no quotes
_COMMENTS = re.compile(rb"(?:#[^\r\n]*\r?\n(?:\s*\n)?){1,1000}")
_EMPTY_LINE = re.compile(rb"\n *\r?\n[^\r\n]")  # polars would make it a row of empty cells


def read_delimited(
    content: bytes, says_tabs: bool, options: ReadOptions, limits: TableLimits
) -> tuple[pl.DataFrame, Reading]:
    if options.encoding:
        content = decode(content, options.encoding).encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    comments = _COMMENTS.match(content)
    cut = re.compile(rb"[\r\n]").search(content, 2**16 + (comments.end() if comments else 0), 2**22)
    top = decode(content[: cut.end() if cut else 2**22])  # polars checks the rest
    if "\0" in top[:4]:
        raise DataError("The file is not UTF-8 text. If it is text, set `encoding`, such as utf-16-le.")
    remarks = comments[0].decode() if comments else ""
    count, body = TOP_ROWS + (options.header_row or 0) + remarks.count("\n"), top[len(remarks) :]
    delimiter = (options.delimiter or _delimiter(body or top, count, says_tabs, bool(comments))).replace("tab", "\t")
    if comments:
        top = (remarks := _without_comments(remarks, body, delimiter, options)) + body
        content = remarks.encode() + content[comments.end() :]
    if delimiter == " ":
        top = _unpadded(top)
    rows = list(islice(_reader(top, delimiter), count))
    header_row = find_header(rows, options)
    names = rows[header_row - 1] if header_row else [""] * max(map(len, rows))
    lines = _count_lines(content) - header_row
    limits.check(0 if '"' in top else lines - TOP_ROWS, len(names), _BYTES_PER_CELL * lines * len(names))
    reserve("text", len(content))
    reader = _reader(top, delimiter)
    list(islice(reader, header_row))

    def parse(source: bytes, skip: int, types: Mapping[int, type[pl.DataType]]) -> pl.DataFrame:
        schema = {str(place): types.get(place, pl.String) for place in range(len(names))}
        return pl.read_csv(source, has_header=False, separator=delimiter, skip_lines=skip, schema=schema)

    plain = delimiter != ";" and options.decimal is None and options.missing is None
    numeric = _numeric(rows[header_row:]) if plain else {}
    numeric = {at: numeric[at] for at, name in enumerate(names) if at in numeric and not options.levels(name.strip())}
    is_odd = delimiter == " " or _NOT_FOR_POLARS.search(top) or (options.keeps_places and _EMPTY_LINE.search(content))
    for types in () if is_odd else (numeric, {}):
        with suppress(pl.exceptions.PolarsError):  # a cell further down is no such number, or a row is odd
            cells = parse(content, reader.line_num, types)
            break
    else:
        cells = parse(_standard(content, delimiter, header_row, len(names)), 1, {})
    limits.check(cells.height)
    encoding = options.encoding or "utf-8"
    reading = Reading(format="csv", encoding=encoding, delimiter=delimiter, header_row=header_row)
    return make_table(names, cells, options, reading)


def decode(content: bytes, encoding: str = "UTF-8") -> str:
    try:
        if codecs.lookup(encoding).name in ("idna", "punycode"):  # quadratic, and not meant for files
            raise LookupError
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"Line {line} is not {encoding} text. Save the file as UTF-8, or set `encoding`: "
            "Excel on Windows often writes cp1252, and utf-16 for Unicode text."
        ) from None
    except (LookupError, ValueError):
        raise DataError("That `encoding` is not known. Try utf-8, cp1252, utf-16 or shift_jis.") from None


def _count_lines(content: bytes) -> int:
    """At least the number of rows. Polars' own `n_rows` is no guard: it loses rows after a stray quote."""
    octets = np.frombuffer(content, np.uint8)
    pieces = np.array_split(octets, len(octets) // 2**19 + 1)  # these stay in cache
    counts = thread_map(lambda piece: [np.count_nonzero(piece == end) for end in b"\n\r"], pieces)
    return int(np.sum(counts, axis=0).max())


def _reader(text: str, delimiter: str, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(top: str, count: int, says_tabs: bool, under_comments: bool) -> str:
    """The one that cuts the most rows into equally many cells. Commas lose ties: they may be decimal."""
    if not re.search(r"[;\t|]|\D,|,\D", top[: 2**12]) and _is_padded(top, count, under_comments):
        return " "
    if re.fullmatch(r"[^,;\t|\n]+(\n(-?[\d.]+(,\d+)?|NA)?\r?)+", top[: 2**12].rpartition("\n")[0] or top):
        return ";" if "," in top else ","  # one column of numbers
    agreeing = {}
    for delimiter in "\t;|,":
        widths = [len(row) for row in islice(_reader(top, delimiter), count) if row]
        most = max(Counter(width for width in widths if width > 1).values(), default=0)
        agreeing[delimiter] = most if most > 1 or widths[:1] > [1] else 0
    best = max(agreeing, key=lambda delimiter: agreeing[delimiter])
    return best if agreeing[best] else "\t" if says_tabs else ","


def _is_padded(top: str, count: int, under_comments: bool) -> bool:
    """Whether most lines are equally many words, among them a value, under as many names. `1 234` is one number."""
    lines = [line.strip() for line in top.splitlines()[:count] if line.strip()]
    widths = Counter(len(words) for line in lines if any(map(is_value, words := line.split())) and words[1:])
    width, agreeing = (widths.most_common(1) or [(0, 0)])[0]
    is_named = any(len(line.split()) == width and not any(map(is_value, line.split())) for line in lines)
    if not (lines and 2 * agreeing >= len(lines)) or all(map(is_value, lines[1:])):
        return False
    if under_comments or not is_named:
        return under_comments
    return "  " in "".join(lines) or all(map(is_value, lines[-1].split())) or _are_cells(lines, width)


def _are_cells(lines: list[str], width: int) -> bool:
    """Whether single spaces part cells, and not the words of labels.

    Labels stand under a phrase such as `Age group`, or differ in length, or only in one number, as `Group 1` does.
    """
    (first, *others), *rows = (line.split() for line in lines)
    if first.istitle() and len(first) > 1 and all(word.islower() and len(word) > 2 for word in others):
        return False
    words = {tuple(word for word in row if not is_value(word) and word not in NO_VALUE) for row in rows}
    return all(len(row) == width for row in rows) and (len(words) > 1 or len(min(words)) != width - 1)


def _unpadded(text: str) -> str:
    return re.sub(r"(?m)^[ \t]+|(?<![ \t])[ \t]+(?=\r?$)", "", text.replace("\t", " "))


def _without_comments(remarks: str, body: str, delimiter: str, options: ReadOptions) -> str:
    """The `#` lines on top made empty, but for those at their end that may name the columns and their units."""
    lines = remarks.splitlines()
    if delimiter == " ":
        lines, body = [line.lstrip("#").strip() for line in lines], _unpadded(body)
    first: list[str] = next(_reader(body or lines[-1], delimiter), [])
    are_as_wide = {len(row) for row in _reader(remarks, delimiter) if row} == {len(first)}
    if delimiter != " " and len(first) > 1 and are_as_wide and not _has_own_header(body, lines[0], delimiter):
        return remarks  # they are rows, such as "# of kids,age" or "#1,5"
    kept = 0
    for line in reversed(lines):
        is_remark = line.startswith("# ") or delimiter == " " or _is_prose(line, body, delimiter)
        if len(next(_reader(line, delimiter), [])) != len(first) or (is_remark and not any(map(is_value, first))):
            break
        kept += 1
    start = min(len(lines) - min(kept, 2), (options.header_row or len(lines) + 1) - 1)
    return "\n" * start + "".join(f"{line.removeprefix('# ')}\n" for line in lines[start:])


def _has_own_header(body: str, remark: str, delimiter: str) -> bool:
    """Whether the text begins with names, though the `#` line above it has as many cells."""
    names, *rows = list(islice(_reader(body, delimiter), 11)) or [[]]
    if not rows or any(map(is_value, names)):
        return False
    columns = ([cell for cell in column if cell and cell not in NO_VALUE] for column in zip_longest(*rows))
    has_name_above_values = any(
        name not in ("", *NO_VALUE) and 2 * sum(map(is_value, cells)) >= len(cells) > 0
        for name, cells in zip(names, columns, strict=False)
    )
    if has_name_above_values:
        return remark.startswith("# ") or _is_prose(remark, body, delimiter)
    return remark.startswith("# ") and _is_prose(remark.replace(f"{delimiter} ", delimiter), body, delimiter)


def _is_prose(remark: str, body: str, delimiter: str) -> bool:
    """Unlike names, it has a `key: value`, a number or a date for a cell, or spaces after commas that the rows lack."""
    is_spaced = f"{delimiter} " in remark and f"{delimiter} " not in body.partition("\n")[0]
    return is_spaced or ": " in remark or any(map(is_value, remark.split(delimiter)[1:]))


def _numeric(rows: list[list[str]]) -> dict[int, type[pl.DataType]]:
    """Columns that begin with plain numbers, which polars may try to parse as it goes."""
    if any(re.search(r"\d,\d", cell) for row in rows for cell in row):
        return {}
    types: dict[int, type[pl.DataType]] = {}
    for place, column in enumerate(zip_longest(*rows, fillvalue="")):
        cells = [cell for cell in column if cell]
        if not all(re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", cell) for cell in cells):
            continue
        if not all(cell.lstrip("-").isdigit() for cell in cells):
            types |= {} if may_be_codes(cells) else {place: pl.Float64}
        elif len(lengths := set(map(len, cells))) > 1 or lengths & {1, 2}:  # or else they may be codes
            types[place] = pl.Int64
    return types


def _standard(content: bytes, delimiter: str, header_row: int, width: int) -> bytes:
    """The rows as RFC 4180 has them, which is all that polars reads, below one line to skip."""
    reserve("rewritten text", 10 * len(content))
    text = re.sub(rf'" +(?=[{re.escape(delimiter.strip(" "))}\r\n]|$)', '"', decode(content))
    text = _unpadded(text) if delimiter == " " else text
    reader, file, line = _reader(text, delimiter, strict=True), io.StringIO(), 1
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(["_"] * width)
    try:
        for number, row in enumerate(reader):
            check_in()
            is_comment = delimiter == " " and row[:1] == ["#"]
            if number >= header_row and (len(row) > 1 or width == 1 or any(row)) and not is_comment:
                if "".join(row[width:]).strip():
                    raise DataError(
                        f"Line {line} has {len(row)} cells, but the header has {width}. Put quotes around "
                        f"cells that hold {delimiter!r}, or set `delimiter` or `header_row`."
                    )
                if delimiter == " " and len(row) < width:
                    raise DataError(
                        f"Line {line} has {len(row)} cells, but the header has {width}. Between spaces it is not "
                        "clear which are missing, so write NA for them."
                    )
                writer.writerow(row[:width] + [""] * (width - len(row)))
            line = reader.line_num + 1
    except csv.Error:
        raise DataError(f'A cell on line {line} opens with a quote (") but does not end with one.') from None
    return file.getvalue().encode()
