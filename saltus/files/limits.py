"""How much the reader takes. Each limit is checked before the data is loaded."""

from os import PathLike
from pathlib import Path

from saltus.equations.errors import InputError

MOST_ROWS = 10_000_000
MOST_CELLS = 50_000_000
MOST_COLUMNS = 20_000  # a spreadsheet has 16,384
MOST_BYTES = 500_000_000  # of text or of a workbook, which take ten times that in memory


def check_input(path: str | PathLike[str]) -> Path:
    """The file at `path`, if there is one and it holds something."""
    if not (file := Path(path).expanduser()).is_file():
        raise InputError(f"{path} is a folder, not a file." if file.is_dir() else f"There is no file {path}.")
    if not file.stat().st_size:
        raise InputError(f"The file {path} is empty.")
    return file


def check_size(rows: int, columns: int = 1) -> None:
    for count, most, what in (
        (rows, MOST_ROWS, "rows"),
        (columns, MOST_COLUMNS, "columns"),
        (rows * columns, MOST_CELLS, "cells"),
    ):
        if count > most:
            raise InputError(f"The data has {count:,} {what}; the limit is {most:,}. Thin it, or fit it in parts.")


def check_bytes(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"The file holds {size:,} bytes; the limit is {MOST_BYTES:,}. Thin it, or fit it in parts.")
