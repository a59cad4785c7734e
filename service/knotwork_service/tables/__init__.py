"""Files in and out: CSV, TSV, xlsx, Parquet and Arrow."""

import io

import polars as pl

from knotwork.errors import DataError
from knotwork_service.tables.options import Reading, ReadOptions, TableLimits

__all__ = ["READABLE", "WRITABLE", "ReadOptions", "Reading", "TableLimits", "read_table", "write_table"]

CSV = "text/csv"
TSV = "text/tab-separated-values"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PARQUET = "application/vnd.apache.parquet"
ARROW_FILE = "application/vnd.apache.arrow.file"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
READABLE = (CSV, TSV, XLSX, PARQUET, ARROW_FILE, ARROW_STREAM)
WRITABLE = (CSV, PARQUET, ARROW_FILE, ARROW_STREAM)


def read_table(
    content: bytes, media_type: str | None, filename: str | None, options: ReadOptions, limits: TableLimits
) -> tuple[pl.DataFrame, Reading]:
    try:
        if content.startswith(b"PAR1"):
            return pl.read_parquet(content), Reading(format="parquet")
        if content.startswith(b"ARROW1"):
            return pl.read_ipc(content), Reading(format="arrow")
        if content.startswith(b"\xff\xff\xff\xff"):
            return pl.read_ipc_stream(content), Reading(format="arrow")
        if content.startswith(b"PK\x03\x04"):
            return pl.read_excel(content), Reading(format="xlsx")
        return pl.read_csv(content, infer_schema_length=None, null_values="NA"), Reading(format="csv")
    except pl.exceptions.PolarsError as error:
        raise DataError(f"The file cannot be read: {error}") from None


def write_table(frame: pl.DataFrame, media_type: str) -> bytes:
    buffer = io.BytesIO()
    writers = {
        CSV: frame.write_csv,
        PARQUET: frame.write_parquet,
        ARROW_FILE: frame.write_ipc,
        ARROW_STREAM: frame.write_ipc_stream,
    }
    writers[media_type](buffer)
    return buffer.getvalue()
