"""Finding the table in rows of text: the separator, the header, and what stands above and below it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files.cells import is_empty, is_value
from saltus.files.limits import check_size
from saltus.files.names import plain
from saltus.files.source import Source

HEAD = 500  # lines, within which the table must start
LINE = "file line"  # the name of an index that holds each row's line in its file
Row = Sequence[str]

_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]\s*$|N/A\s*$)|//|%)")  # #DIV/0! is a cell
_UNIT = re.compile(
    r"[(\[].*[)\]]|-+|%|(([mckµμnhM]?(m|s|g|Pa|V|A|W|Hz|L|S|N|J|bar|Gal)|.?[CFK]|deg ?[CF]?|h|hr|d|min|sec|days?|yr"
    r"|hours?|seconds|minutes|met(er|re)s?|ft|in|Volts|pp[mb]|TS|RN|UTC|units?)(\^?-?[123²³])?([/ *·]|$))+"
)
_MISHAP = re.compile(
    r"#.*|err(or)?|[-+]?inf(inity)?|.*\d[.,\uff0e]\d+", re.IGNORECASE
)  # more like a reading than a name
_TOTAL = re.compile(r"(grand )?totals?|sum|mean|average|std( ?dev)?", re.IGNORECASE)
_STATISTICS = {"Avg", "Smp", "Min", "Max", "Tot", "Std"}  # some loggers write these below the units


def separator_of(lines: Sequence[str]) -> str:
    """The separator of a text that starts with these lines. It is told from the last of them, which hold the data."""
    lines = [line for line in lines if line.strip()]
    if lines and (told := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return told[1]
    plain_lines = [line for line in lines if not _COMMENT.match(line)]
    body = plain_lines[len(plain_lines) // 2 :]
    for valued, separator in itertools.product((True, False), "\t;|,"):
        parted = [len(row) > 1 and (not valued or any(map(is_value, row))) for row in split(body, separator)]
        if sum(parted) > len(body) / 2:
            break
    else:
        words = [line.split() for line in body]
        spaced = sum(len(row) > 1 and all(map(is_value, row)) for row in words) > len(body) / 2
        separator = " " if spaced and any(len(line.lstrip("#%").split()) > 1 for line in lines[: -len(body)]) else ","
    # One column of decimal commas has a header with no comma in it.
    if separator == "," and any("," in line for line in body):
        texts = [line for line in plain_lines if not re.fullmatch(r"\s*(-?[\d.]+(,\d+)?([eE][-+]?\d+)?)\s*", line)]
        if texts and plain_lines[0] in texts and not any("," in line for line in texts):
            return ";"
    return separator


def split(lines: Iterable[str], separator: str) -> list[Row]:
    """As tuples, which the garbage collector need not keep visiting."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    return list(map(tuple, csv.reader(lines, delimiter=separator, skipinitialspace=True)))


def table_in(rows: Sequence[Row], source: Source, *, headed: bool = False, spaced: bool = False) -> pd.DataFrame:
    """The cells below the header, as text, by line number. `headed` takes a first row of numbers for the header."""
    check_size(len(rows), max(map(len, rows), default=0))
    head = [_trimmed(row) for row in rows[:HEAD]]
    if not any(head):
        raise InputError("It is empty.")
    header, start = _header(head, headed, spaced)
    above, body = [row for row in head[:start] if header and len(row) >= len(header)], rows[start:]
    lengths = np.fromiter(map(len, body), int, len(body))
    cells = np.full((len(body), max(len(header), lengths.max(initial=1))), "", dtype=object)
    cells[np.arange(cells.shape[1]) < lengths[:, None]] = np.fromiter(itertools.chain(*body), object, lengths.sum())
    kept = _readings(cells, lengths, above, len(header) or max(map(len, head[start:]), default=1), source)
    cells, lines = cells[kept], pd.Index(start + 1 + kept, name=LINE)
    filled = cells != ""
    if not header:
        source.notes.append("The table has no header, so its columns are named column1, column2 and so on.")
    elif (beyond := filled[:, len(header) :].any(axis=1)).any():
        raise InputError(
            f"Line {lines[beyond][0]} has more cells than the header, which has {len(header)}. "
            "If numbers have decimal commas, part the cells with semicolons."
        )
    names = [plain(name) for name in header] + [""] * (cells.shape[1] - len(header))
    used = [index for index, name in enumerate(names) if name or filled[:, index].any()]
    return pd.DataFrame(cells[:, used], lines, [names[index] or f"column{index + 1}" for index in used], dtype=object)


def _trimmed(row: Row) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header(head: list[list[str]], headed: bool, spaced: bool) -> tuple[list[str], int]:
    """The column names, with any units from the row below them, and the index of the first row of data."""
    comments = [bool(row and _COMMENT.match(row[0])) for row in head]
    head = [_uncommented(row, spaced) if comment else row for row, comment in zip(head, comments)]
    filled = [index for index, row in enumerate(head) if row and not comments[index]]
    body = [head[index] for index in filled if any(map(is_value, head[index]))]
    body = body[len(body) // 2 :][-50:]
    votes = Counter[int]()
    for row in body:
        votes.update({place: 1 if is_value(cell) else -1 for place, cell in enumerate(row) if not is_empty(cell)})
    places = [place for place, vote in votes.items() if vote >= 0]  # the columns of numbers and dates
    if not places:
        index = max(filled or range(len(head)), key=lambda index: len(head[index]))
        return head[index], index + 1

    words: dict[int, float] = {}  # for each row that could be the header, how many of those columns it names
    for index, row in enumerate(head):
        own = [row[place] for place in places if place < len(row) and row[place]]
        values = sum(map(is_value, own))
        named = sum(not is_value(cell) and not is_empty(cell) for cell in own)
        # A header may leave an index column without a name.
        if named and len(row) > max(places) and len(own) >= len(places) - 1:
            words[index] = named - sum(bool(_MISHAP.fullmatch(cell)) for cell in own) / 2
        elif values and not named and not comments[index]:
            # Above any header, a line such as "Serial,1234" is not yet the data.
            full = values > len(places) / 2 and all(is_value(cell) or is_empty(cell) for cell in row)
            if full or not all(comments[each] for each in words):
                break
    if not words:
        first = next(index for index in filled if any(map(is_value, head[index])))
        return (head[first], first + 1) if headed else ([], first)

    below = {index for index in words if index - 1 in words and _holds_units(head[index])}
    index = max(words.keys() - below, key=lambda index: (not comments[index], words[index], index))
    header, start = head[index], index + 1
    while start < len(head) and _holds_units(head[start]):
        if not _STATISTICS.issuperset(filter(None, head[start])):
            units = [unit.strip("()[] -") for unit in head[start][: len(header)]]
            pairs = itertools.zip_longest(header, units)
            header = [f"{name} ({unit})" if name and unit else name for name, unit in pairs]
        start += 1
    return header, start


def _uncommented(row: list[str], spaced: bool) -> list[str]:
    first = _COMMENT.sub("", row[0], count=1).strip()
    return row[1:] if spaced and not first else [first, *row[1:]]


def _holds_units(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    units = sum((len(cell) < 40 and bool(_UNIT.fullmatch(cell))) or cell in _STATISTICS for cell in cells)
    return units > len(cells) / 2 and not any(map(is_value, cells))


def _readings(cells: np.ndarray, lengths: np.ndarray, above: list[list[str]], width: int, source: Source) -> np.ndarray:
    """The rows to keep: not comments, blank lines or a repeated header, nor what is empty or a remark at the end."""
    filled, first = cells != "", cells[:, 0]
    # In one column a blank line is a gap in the series. So, in several, is a line of bare separators.
    blank = (lengths <= 1) & ~filled[:, 0] & (width > 1)
    asides = np.zeros(len(cells), bool)
    marked = np.flatnonzero(np.isin(first.astype("U1"), list("#/%")))
    asides[marked] = [bool(_COMMENT.match(cell)) for cell in first[marked]]
    for row in above:
        asides[[index for index in np.flatnonzero(first == row[0]) if _trimmed(cells[index]) == row]] = True
    end = len(cells)
    while end and (asides[end - 1] or not filled[end - 1].any() or _is_remark(first[end - 1], filled[end - 1], width)):
        end -= 1
    source.drop("blank", blank[:end].sum())
    source.drop("of comments or headers", asides[:end].sum() + filled[end:].any(axis=1).sum())
    return np.flatnonzero(~(blank | asides)[:end])


def _is_remark(first: str, filled: np.ndarray, width: int) -> bool:
    return width > 1 and (bool(_TOTAL.fullmatch(first.strip(" :"))) or not (filled[1:].any() or is_value(first)))
