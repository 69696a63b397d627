"""Writing files, so that a failure leaves what was there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from saltus.equations.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def check_output(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to, or an error if it could not be written."""
    target = Path(path).expanduser().resolve()
    try:
        with suppress(FileNotFoundError):
            target.stat()  # unlike `exists`, this reports a name that is too long
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is {'a folder' if target.is_dir() else 'not a plain file'}.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only.")
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file to write, which takes the place of `path` once it is whole and on the disk."""
    target = check_output(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saltus-") as folder:
        yield (scratch := Path(folder, target.name))
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table without its index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.rename(columns=_inert)
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufmM":
            table.isetitem(place, table.iloc[:, place].map(_inert))
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False)


def _inert(cell: Any) -> Any:
    runs = isinstance(cell, str) and (cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(tuple("\t\r")))
    return f"'{cell}" if runs else cell
