"""Files as people save them read like clean ones, or get a message that names the cause."""

import io
import math
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import knotwork
from knotwork import DataError
from knotwork_service.tables import WRITABLE, ReadOptions, TableLimits, read_table, write_table

CLEAN = "city,age,wage,day\nKöln,31,1234.5,2024-01-31\nOslo,45,-0.25,2024-02-01\nOslo,28,70.0,2023-12-05\n"
NAMES = ["city", "age", "wage", "day"]
ROWS = [
    ("Köln", 31, 1234.5, date(2024, 1, 31)),
    ("Oslo", 45, -0.25, date(2024, 2, 1)),
    ("Oslo", 28, 70.0, date(2023, 12, 5)),
]
DAYS = [date(2024, 1, 31), date(2024, 2, 1)]


def read(content, media_type=None, **options):
    content = content.encode() if isinstance(content, str) else content
    return read_table(content, media_type, None, ReadOptions(**options), TableLimits())


def column(cells, delimiter=",", **options):
    """Column x of a file that also numbers its rows."""
    lines = [f"n{delimiter}x", *(f'{n}{delimiter}"{cell}"' for n, cell in enumerate(cells))]
    return read("\n".join(lines), **options)[0]["x"]


def workbook(rows, corner=(0, 0), before=(), **settings):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd", **settings}) as book:
        if before:
            book.add_worksheet("Notes").write_column(0, 0, before)
        sheet = book.add_worksheet("Data")
        for number, row in enumerate(rows):
            sheet.write_row(corner[0] + number, corner[1], row)
    return file.getvalue()


def line_on(frame, x, y="n"):
    return knotwork.fit({"method": "linear", "y": y, "x": x}, frame)


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "padding": CLEAN.replace(",", " ,\u00a0"),
    "quotes after spaces": CLEAN.replace(",31,", ', "31",'),
    "blank rows": "\n" + CLEAN.replace("\nOslo", "\n  \n,,,\nOslo") + "\n\n",
    "title": "Wages, by city\n\n" + CLEAN,
    "title on two lines": '"Wages\nby city",,,\n,,,\n' + CLEAN,
    "export details": "sep=,\n# Made on, 2024-01-01\nRows:,3,in all\n" + CLEAN,
    "group names": "Who,,What,\n" + CLEAN,
    "footnote": CLEAN + "\nSource: a survey\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "separator after each row": CLEAN.replace("\n", ",\n"),
    "separator after the last row": CLEAN[:-1] + ",\n",
    "header again": CLEAN.replace("Oslo,28", "city,age,wage,day\nOslo,28"),
    "accent apart": CLEAN.replace("ö", "o\u0308"),
    "xlsx": workbook([NAMES, *ROWS]),
    "xlsx at B3": workbook([NAMES, *ROWS], corner=(2, 1)),
    "xlsx with a title": workbook([["Wages"], [], NAMES, ROWS[0], [], *ROWS[1:]]),
    "xlsx after notes": workbook([NAMES, *ROWS], before=["Read me", "first"]),
    "xlsx from 1904": workbook([NAMES, *ROWS], date_1904=True),
    "xlsx of text": workbook([NAMES, *([str(cell) for cell in row] for row in ROWS)]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_like_the_clean_one(form):
    frame, _ = read(SAVED[form], "application/vnd.ms-excel")
    assert (frame.columns, frame.rows()) == (NAMES, ROWS)


def test_the_reply_says_how_the_file_was_read():
    _, reading = read("Wages\nday;wage\n31.01.2024;1,5\n\n01.02.2024;2\n")
    found = (reading.delimiter, reading.decimal, reading.date_order, reading.header_row, reading.notes)
    assert found == (";", "comma", "dmy", 2, ("Left out 1 blank row(s).",))
    assert read(SAVED["xlsx at B3"])[1].header_row == 3


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12,345,678", "1,234"], [1234.5, 12345678, 1234]),
        (["1.234,5", "0,5", "1,234"], [1234.5, 0.5, 1.234]),
        (["1\u00a0234,5", "1'000"], [1234.5, 1000]),
        (["−1.5", "(2.5)", "3.5-", "+1e3", "１２"], [-1.5, -2.5, -3.5, 1000, 12]),
        (["$1,200.50", "-$3", "($4.00)"], [1200.5, -3, -4]),
        (["12.3%", "7 %"], [0.123, 0.07]),
        (["1", "NA", "n/a", "#DIV/0!", "NaN", "?", ""], [1, *[None] * 6]),
        (["1.5", "nan", "inf"], [1.5, None, math.inf]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["00501", "10001"], ["00501", "10001"]),
        (["01", "12"], [1, 12]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["north", "NA", "None"], ["north", None, "None"]),
        (["ZA", "NA"], ["ZA", "NA"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["31/01/2024", "01/02/2024"], DAYS),
        (["1/31/24", "2/1/24"], DAYS),
        (["2024/01/31", "2024/2/1"], DAYS),
        (["31-Jan-24", "1 February 2024"], DAYS),
        (["Jan 31, 2024", "2024-02-01 00:00:00"], DAYS),
        (["1/31/2024 1:05 PM", "2/1/2024 9:00"], [datetime(2024, 1, 31, 13, 5), datetime(2024, 2, 1, 9)]),
        (["2024-01-31T10:00:00+02:00", "2024-02-01"], [datetime(2024, 1, 31, 8), datetime(2024, 2, 1)]),
        (["2024-01-31T10:00:00.5Z"], [datetime(2024, 1, 31, 10, 0, 0, 500_000)]),
        (["1,5", "2,25", "ca. 3", "NA"], ["1.5", "2.25", "ca. 3", None]),
        (["31.01.2024", "01.02.2024", "soon"], ["2024-01-31", "2024-02-01", "soon"]),
        (["2024-01-31", "2024-02-01", "2024-02-30"], ["2024-01-31", "2024-02-01", "2024-02-30"]),
    ],
)
def test_spellings(cells, values):
    assert column(cells).to_list() == values


@pytest.mark.parametrize(
    ("cells", "delimiter", "option", "choice", "values"),
    [
        (["1.234", "2.500", "7"], ";", "decimal", "comma", [1234, 2500, 7]),
        (["1.234", "2.500", "7"], ";", "decimal", "point", [1.234, 2.5, 7]),
        (["1,234", "2,500", "7"], ",", "decimal", "point", [1234, 2500, 7]),
        (["1.234", "2.500", "7,5"], "\t", "decimal", "comma", [1234, 2500, 7.5]),
        (["01/02/2024", "02/02/2024"], ",", "date_order", "dmy", [date(2024, 2, 1), date(2024, 2, 2)]),
        (["01/02/2024", "02/02/2024"], ",", "date_order", "mdy", [date(2024, 1, 2), date(2024, 2, 2)]),
        (["24-01-31", "24-02-01"], ",", "date_order", "ymd", DAYS),
    ],
)
def test_an_ambiguous_column_asks_for_its_option_when_used(cells, delimiter, option, choice, values):
    with pytest.raises(DataError, match=f"Column 'x'.*{cells[0]}.*`{option}`"):
        line_on({"x": column(cells, delimiter), "n": list(range(len(cells)))}, "x")
    assert column(cells, delimiter, **{option: choice}).to_list() == values


def test_other_columns_settle_an_ambiguous_one():
    frame, _ = read("a;b;c;d\n1.234;0,5;01/02/2024;31/01/2024\n")
    assert frame.row(0) == (1234, 0.5, DAYS[1], DAYS[0])


def test_a_faulty_column_stops_only_the_models_that_use_it():
    frame, reading = read('n,x,a,a,day,mixed\n1,2,1,2,1/2/24,1.5\n2,4,1,2,1/3/24,"2,5"\n4,8,1,2,1/4/24,1\n')
    assert line_on(frame, "x").metrics.r2 == pytest.approx(1)
    assert len(reading.notes) == 3
    for name, cause in {"a": "rename one", "day": "date_order", "mixed": "in row 2, 2,5"}.items():
        with pytest.raises(DataError, match=cause):
            line_on(frame, name)


@pytest.mark.parametrize(("last", "value"), [("0.5", 0.5), ("1e30", 1e30), ("NA", None), ("oops", "oops")])
def test_a_surprise_on_the_last_row(last, value):
    assert column([*range(30_000), last])[-1] == value


def test_a_stray_word_is_an_error_that_names_its_row():
    frame, _ = read("n;x\n" + "".join(f"{n};{n},5\n" for n in range(20)) + "20;many\n")
    with pytest.raises(DataError, match="row 21 holds 'many'"):
        line_on(frame, "x")


@pytest.mark.parametrize("last", ["Total,4", "Yhteensä,21.5", ",21.5"])
def test_a_totals_row_is_asked_about(last):
    text = f"g,x\na,1\nb,2\na,3\nb,4\na,5\nb,6.5\n{last}\n"
    with pytest.raises(DataError, match="skip_footer"):
        read(text)
    assert [read(text, skip_footer=count)[0].height for count in (0, 1)] == [7, 6]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("g,x\nOslo,1\nOSLO,2\n", "'Oslo' and 'OSLO'"),
        ("g,x\nOslo,1\nOslo.,2\n", "'Oslo' and 'Oslo.'"),
        ("day,x\n45322,1\n45323,2\n", "day numbers"),
    ],
)
def test_what_is_read_as_written_but_looks_wrong_gets_a_note(text, note):
    assert note in read(text)[1].notes[0]


@pytest.mark.parametrize(
    ("text", "options", "columns"),
    [
        (",x\n0,1.5\n1,2.5\n", {}, {"column_1": [0, 1], "x": [1.5, 2.5]}),
        ("Sales\ncity,2023,2024\nOslo,1,2\n", {}, {"city": ["Oslo"], "2023": [1], "2024": [2]}),
        ("x\n1,5\n2,25\n", {}, {"x": [1.5, 2.25]}),
        ("x\n1\n\n2\n\n\n", {}, {"x": [1, None, 2]}),
        ("x^2,y\n1,2\n", {}, {"x^2": [1], "y": [2]}),
        ("x,y\n", {}, {"x": [], "y": []}),
        ("x,y\n1\n2,3\n", {}, {"x": [1, 2], "y": [None, 3]}),
        ('g,x\n5" pipe,1\nrod,2\n', {}, {"g": ['5" pipe', "rod"], "x": [1, 2]}),
        ("1,2\n3,4\n", {"header_row": 0}, {"column_1": [1, 3], "column_2": [2, 4]}),
        ("a,b\nx,y\n1,2\n", {"header_row": 2}, {"x": [1], "y": [2]}),
        ("x y\n1 2\n", {"delimiter": " "}, {"x": [1], "y": [2]}),
        ("g,x\nNA,-999\n-,2\n", {"missing": "-999,-"}, {"g": ["NA", None], "x": [None, 2]}),
    ],
)
def test_layouts(text, options, columns):
    assert read(text, **options)[0].to_dict(as_series=False) == columns


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b" \n", {}, "empty"),
        (b"1,2\n3,4\n", {}, "header_row"),
        (CLEAN, {"header_row": 9}, "row is empty"),
        (CLEAN.replace("1234.5", "1,234.5"), {}, "Line 2 has 5 cells"),
        (CLEAN.replace("Oslo,45", '"Oslo,45'), {}, "line 3"),
        (CLEAN.encode("cp1252"), {}, "Line 2 is not UTF-8.*`encoding`"),
        (CLEAN.encode("utf-16"), {}, "`encoding`"),
        ("x,y\n".encode("utf-16-le"), {}, "`encoding`"),
        (CLEAN, {"encoding": "zlib"}, "`encoding` is not known"),
        ('{"data": []}', {}, "JSON"),
        (b"\xd0\xcf\x11\xe0", {}, "xls"),
        (SAVED["xlsx"], {"sheet": "data"}, "Did you mean 'Data'"),
        (SAVED["xlsx"][:-50], {}, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals_name_the_cause(content, options, cause):
    with pytest.raises(DataError, match=cause):
        read(content, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_read_when_named(encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding)[0].rows() == ROWS


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_true_numbers_in_a_sheet_are_exact_beside_typed_ones(decimal):
    cells = [1.234, 1.234567890123e-12, "2,5", "NA"]
    frame, _ = read(workbook([["n", "x"], *enumerate(cells)]), decimal=decimal)
    assert frame["x"].to_list() == [1.234, 1.234567890123e-12, 2.5, None]


def test_every_format_gives_the_same_values():
    frame = pl.DataFrame(ROWS, NAMES, orient="row").with_columns(
        pl.col("city").cast(pl.Categorical),
        member=pl.Series([True, None, False]),
        small=pl.Series([0.123456789012345, None, 3e-200]),
        seen=pl.Series([datetime(2024, 1, 31, 10, 30, 15), None, datetime(2024, 2, 1)]),
    )
    for content in [workbook([frame.columns, *frame.rows()]), *(write_table(frame, to) for to in WRITABLE)]:
        found, _ = read(content, "application/octet-stream")
        assert (found.columns, found.rows()) == (frame.columns, frame.rows())


def test_written_text_stays_text_in_a_spreadsheet():
    frame = pl.DataFrame({"=a": ["=1+1", " @b", "c;+1", "d-e"], "x": [-1.5, math.nan, math.inf, 2]})
    assert write_table(frame, "text/csv") == b"'=a,x\n'=1+1,-1.5\n '@b,\nc;'+1,\nd-e,2.0\n"


PIECES = [*',;\t"\n\n\r -.%(é\0', "1", "23", "1.234", "0,5", "a", "NA", "1/2/24", "2024-01-31", "true", "Total"]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_is_read_or_refused_for_a_stated_cause(text):
    try:
        frame, _ = read(text)
    except DataError as error:
        assert "damaged" not in str(error)
    else:
        assert all(frame.columns)
