"""CSV and TSV, as far as a grid of text cells."""

import codecs
import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl

from knotwork.errors import DataError
from knotwork_service.tables.layout import TOP_ROWS, find_header, make_table
from knotwork_service.tables.options import Reading, ReadOptions, TableLimits

_BYTES_PER_CELL = 16
_NOT_FOR_POLARS = re.compile(r'\Ax[\x01^]|\r[^\n]|[,;\t|] +"')  # it sees zlib, no line end, and no quotes


def read_delimited(
    content: bytes, says_tabs: bool, options: ReadOptions, limits: TableLimits
) -> tuple[pl.DataFrame, Reading]:
    if options.encoding or not content.isascii():
        content = _as_utf8(content, options.encoding)
    top = content[: csv.field_size_limit()].decode(errors="ignore")  # the cut may split a character
    if "\0" in top[:4]:
        raise DataError("The file is not UTF-8 text. If it is text, set `encoding`, such as utf-16-le.")
    count = TOP_ROWS + (options.header_row or 0)
    delimiter = (options.delimiter or _delimiter(top, count, says_tabs)).replace("tab", "\t")
    rows = list(islice(_reader(top, delimiter), count))
    header_row = find_header(rows, options)
    names = rows[header_row - 1] if header_row else [""] * max(map(len, rows))
    limits.check(columns=len(names))
    reader = _reader(top, delimiter)
    list(islice(reader, header_row))
    most = min(limits.rows, limits.unpacked_bytes // (_BYTES_PER_CELL * len(names))) + 1

    def parse(source: bytes, skip: int) -> pl.DataFrame:
        schema = {str(place): pl.String for place in range(len(names))}
        return pl.read_csv(source, has_header=False, separator=delimiter, skip_lines=skip, schema=schema, n_rows=most)

    cells = None
    if not _NOT_FOR_POLARS.search(top):
        with suppress(pl.exceptions.PolarsError):
            cells = parse(content, reader.line_num)
    if cells is None:
        cells = parse(_standard(content, delimiter, header_row, len(names), most), 1)
    limits.check(cells.height, unpacked_bytes=_BYTES_PER_CELL * cells.height * cells.width)
    encoding = options.encoding or "utf-8"
    reading = Reading(format="csv", encoding=encoding, delimiter=delimiter, header_row=header_row)
    return make_table(names, cells, options, reading)


def _as_utf8(content: bytes, encoding: str | None) -> bytes:
    try:
        if encoding and codecs.lookup(encoding).name in ("idna", "punycode"):  # quadratic, and not for files
            raise LookupError
        text = content.decode(encoding or "utf-8")
        return (text.encode() if encoding else content).removeprefix(codecs.BOM_UTF8)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"Line {line} is not {encoding or 'UTF-8'} text. Save the file as UTF-8, or set `encoding`: "
            "Excel on Windows often writes cp1252, and utf-16 for Unicode text."
        ) from None
    except (LookupError, ValueError):
        raise DataError("That `encoding` is not known. Try utf-8, cp1252, utf-16 or shift_jis.") from None


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _delimiter(top: str, count: int, says_tabs: bool) -> str:
    """The one that cuts the most rows into equally many cells. Commas lose ties: they may be decimal."""
    if re.fullmatch(r"[^,;\t|\n]+(\n(-?[\d.]+(,\d+)?|NA)?\r?)+", top[: 2**12].rpartition("\n")[0] or top):
        return ";" if "," in top else ","  # one column of numbers
    agreeing = {}
    for delimiter in "\t;|,":
        widths = [len(row) for row in islice(_reader(top, delimiter), count) if row]
        most = max(Counter(width for width in widths if width > 1).values(), default=0)
        agreeing[delimiter] = most if most > 1 or widths[:1] > [1] else 0
    best = max(agreeing, key=lambda delimiter: agreeing[delimiter])
    return best if agreeing[best] else "\t" if says_tabs else ","


def _standard(content: bytes, delimiter: str, header_row: int, width: int, most: int) -> bytes:
    """The rows as RFC 4180 has them, which is all that polars reads, below one line to skip."""
    reader, file = _reader(content.decode(), delimiter), io.StringIO()
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(["_"] * width)
    line, unpaired = 0, content.count(b'"') % 2
    unclosed = 'The quote (") on line {} seems never to be closed. Close or remove it.'
    try:
        for number, row in enumerate(islice(reader, header_row + most)):
            first, line = line + 1, reader.line_num
            if unpaired and line > first:
                raise DataError(unclosed.format(first))
            if number >= header_row:
                if "".join(row[width:]).strip():
                    raise DataError(
                        f"Line {first} has {len(row)} cells, but the header has {width}. Put quotes around "
                        f"cells that hold {delimiter!r}, or set `delimiter` or `header_row`."
                    )
                writer.writerow(row[:width] + [""] * (width - len(row)))
    except csv.Error:  # a cell grew past 128 kB
        raise DataError(unclosed.format(line + 1)) from None
    return file.getvalue().encode()
