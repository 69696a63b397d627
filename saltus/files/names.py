"""Headers, the units in them, and the names by which equations and options call them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from saltus.equations.errors import InputError
from saltus.files.source import Source

TIME_HEADERS = ("t", "time", "timestamp", "datetime", "date", "date/time")
LISTED = 30  # columns, in a message
_WITH_UNIT = re.compile(r"([^(\[]*[^(\[\s]) ?(?:\((.+)\)|\[(.+)\])")


def plain(header: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(header)).split())


def split_unit(header: str) -> tuple[str, str | None]:
    """`Depth (m)` or `Depth, m` as Depth and m."""
    if match := re.fullmatch(r"([^,(\[]+), ([^\s,]+)(?: \(.*\))?", header):
        return match[1], match[2]
    match = _WITH_UNIT.fullmatch(header)
    return (match[1], (match[2] or match[3]).strip()) if match else (header, None)


def key(name: str) -> str:
    """What is left of a name without its letter case and spaces."""
    return re.sub(r"[\s_]+", "", plain(name)).casefold()


def without_units(table: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Move each header's unit into `source`. Headers that differ only in their units stay whole."""
    parts = {header: split_unit(header) for header in table.columns}
    counts = Counter(name for name, _ in parts.values())
    source.units |= {header: unit for header, (_, unit) in parts.items() if unit and counts[parts[header][0]] == 1}
    return renamed(
        table, source, {header: name for header, (name, unit) in parts.items() if unit and counts[name] == 1}
    )


def renamed(table: pd.DataFrame, source: Source, names: Mapping[str, str]) -> pd.DataFrame:
    """Give columns new names. A column that held one of those names makes way."""
    names = {old: new for old, new in names.items() if old != new}
    table = table.drop(columns=[new for new in names.values() if new in table and new not in names])
    source.rename(names)
    return table.rename(columns=names)


def find(table: pd.DataFrame, source: Source, name: str, taken: Collection[str] = ()) -> str | None:
    """The one column that `name` stands for, if any. Of the columns in `taken`, only an exact match counts."""
    if (name := plain(name)) in table:
        return name
    others = [own for own in dict.fromkeys(table.columns) if own not in taken]
    for matches in (
        lambda own: source.headers.get(own) == name,
        lambda own: key(name) in (key(own), key(source.headers.get(own) or own)),
        lambda own: key(split_unit(name)[0]) == key(own),
    ):
        if found := list(filter(matches, others)):
            return found[0] if len(found) == 1 else None
    return None


def header_for(table: pd.DataFrame, header: str, source: Source | None = None) -> str | None:
    """As `find`, in a table whose headers may still hold their units."""
    bare = Source(headers={own: split_unit(own)[0] for own in table.columns})
    return find(table, source or Source.of(table), header) or find(table, bare, header)


def missing(table: pd.DataFrame, name: str) -> InputError:
    return InputError(f"The data has no column {name!r}. Its columns are: {listing(table.columns)}.")


def listing(names: Iterable[object]) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:LISTED]) + ", ..." * (len(texts) > LISTED)


def time_column(table: pd.DataFrame, source: Source) -> str | None:
    """The column that holds time: the only one of dates, or else the only one with a name such as `time`."""
    kinds = dict(zip(table.columns, (dtype.kind for dtype in table.dtypes)))
    dated = [name for name, kind in kinds.items() if kind in "mM" or "--dates" in source.faults.get(name, "")]
    # A capital T is as likely a temperature.
    named = [name for name in kinds if key(name) in TIME_HEADERS and name != "T"]
    found = [name for name in dated if name in named] or dated or named
    if len(found) == 2 and found[0] in dated:  # a date and its time of day, once joined, are the same
        first, second = (source.faults.get(name) for name in found)
        found = found[1:] if first == second and (first or table[found[0]].equals(table[found[1]])) else found
    return found[0] if len(found) == 1 else None


def as_in_equations(table: pd.DataFrame, source: Source, texts: Iterable[str]) -> pd.DataFrame:
    """Spell the columns as the equations do: in their letter case, with t for time and with a wide table's field."""
    spelled = names_in(texts)
    fields = [word.partition("_")[0] for word in spelled if "_" in word[1:] and word not in table]
    names: dict[str, str] = {}
    if source.unnamed in table and source.unnamed not in fields and (lacking := [f for f in fields if f not in table]):
        names[str(source.unnamed)] = lacking[0]
    if "t" in spelled and "t" not in table:
        keys = set(map(key, spelled)) - {"t"}
        spare = [name for name in table if key(name) not in keys and name not in (source.unnamed, *spelled)]
        time = time_column(table, source) or (spare[0] if source.unnamed and len(spare) == 1 else None)
        if time in spare:
            names[str(time)] = "t"
    for name in spelled:
        if name not in table and name not in names.values() and (own := find(table, source, name, [*spelled, *names])):
            names[own] = name
    source.notes += [
        f"Column {old!r} is read as {new}."
        for old, new in names.items()
        if old != source.unnamed and (key(old) != key(new) or old == "T")
    ]
    return renamed(table, source, names)


def names_in(texts: Iterable[str]) -> list[str]:
    """Every name that equations may hold, before it is known which of them are columns."""
    words = [word for text in texts for word in re.findall(r"(?<![\w.])(?![\d.])\w+", text) if len(word) < 100]
    return list(dict.fromkeys(part for word in words for part in _parts(word)))


def _parts(word: str) -> list[str]:
    """The names that a word such as `u_xt` or `u_depthdepth` may hold."""
    parts = [word]
    for cut in (index for index, letter in enumerate(word) if letter == "_"):
        subscript = word[cut + 1 :].partition("_")[0]
        parts += [word[:cut], re.sub(r"^(.+?)\1*$", r"\1", subscript)]
        parts += list(subscript) if set(subscript.lower()) <= set("xyzrt") else []
    return list(filter(None, parts))
