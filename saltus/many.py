"""`fit_many`: one job on many data sets, side by side, with each result saved as it comes."""

import contextlib
import functools
import hashlib
import inspect
import io
import pickle
import re
import uuid
import warnings
from annotationlib import Format
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from tqdm import tqdm

from saltus.equations.errors import InputError
from saltus.files.layout import LINE
from saltus.files.source import Source
from saltus.files.writing import check_output
from saltus.reading import Data, column, read
from saltus.result import Result, SaltusWarning, load
from saltus.workers import finished


@dataclass(frozen=True, repr=False, eq=False)
class Fits(Mapping[Hashable, Any]):
    """The results by label. `failures` says why each of the others failed, and `reused` lists those found saved."""

    results: dict[Hashable, Any]
    failures: dict[Hashable, str]
    reused: list[Hashable]

    def __getitem__(self, label: Hashable) -> Any:
        if label in self.failures:
            raise KeyError(f"The fit of {label} failed: {self.failures[label]}")
        return self.results[label]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def warnings(self) -> list[str]:
        found = [f"{label}: {message}" for label, result in self.items() for message in result.warnings]
        return found + [f"{label} failed: {cause}" for label, cause in self.failures.items()]

    def table(self) -> pd.DataFrame:
        """Every result's estimates, with the labels as the first level of the index."""
        tables = [result.table() for result in self.values()]
        labels = pd.Index(list(self), tupleize_cols=False)
        return pd.concat(tables, keys=labels, names=["label", "estimate"]) if tables else pd.DataFrame()

    def to_dict(self) -> dict[str, Any]:
        return {
            "fits": {str(label): result.to_dict() for label, result in self.items()},
            "failures": {str(label): cause for label, cause in self.failures.items()},
            "warnings": self.warnings,
        }

    def headline(self) -> str:
        return f"{len(self)} finished ({len(self.reused)} of them earlier), {len(self.failures)} failed."

    def to_text(self) -> str:
        return "\n\n".join([*(f"== {label} ==\n{result.to_text()}" for label, result in self.items()), self.headline()])

    def __repr__(self) -> str:
        lines = [f"{label}: {' '.join(result.headline().splitlines())}" for label, result in self.items()]
        return "\n".join([self.headline(), *lines, *(f"Warning: {message}" for message in self.warnings)])


def fit_many(
    job: Callable[..., Result],
    data: Data | Mapping[Any, Any],
    *,
    by: str | None = None,
    out: str | PathLike[str] | None = None,
    executor: Executor | Any = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Fits:
    """Run `job(part, **options)` on each part of the data. A fit that fails, or kills its worker, harms no other.

    Parameters
    ----------
    job
        Such as `saltus.find_jumps`, or any function that returns a result.
    data, by
        A table and the column whose labels part it; or, with no `by`, a dict from labels to data sets or paths.
    out
        A folder, in which each result is saved as it comes. A rerun skips those with the same data, job and options.
    executor
        Any `concurrent.futures.Executor`, or a Dask client. By default, `workers` local processes: one for each core.
    """
    if by is None and not isinstance(data, Mapping):
        raise InputError("Name the column that labels the fits with by=, or give a dict from labels to data.")
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise InputError(f"workers must be a whole number above zero, not {workers!r}.")
    parts: dict[Hashable, Any] = dict(data) if by is None else split(read(data, labels=by), by)  # type: ignore[arg-type]
    try:
        given = inspect.signature(job, annotation_format=Format.FORWARDREF).bind(None, **options)
    except TypeError as error:
        raise InputError(f"The options do not suit the job: {error}.") from None
    if "progress" in given.signature.parameters:
        options["progress"] = False
    paths, marks, results, failures = {}, {}, dict[Hashable, Any](), dict[Hashable, str]()
    if out is not None:
        folder, shared = _folder(out), _fingerprint((version("saltus"), job, sorted(options.items())))
        paths = {label: check_output(folder / f"{name}.nc") for label, name in file_names(parts).items()}
        for label, part in parts.items():
            marks[label] = _fingerprint((shared, _contents(part)))
            # A file that is not a result, which may be the data itself, stops the run here and is not overwritten.
            if paths[label].exists() and (earlier := load(paths[label])).tree.attrs.get("fingerprint") == marks[label]:
                results[label] = earlier
    reused = list(results)

    calls = {
        label: functools.partial(_fit, job, part, options) for label, part in parts.items() if label not in results
    }
    executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    with (
        tqdm(desc="Fits", total=len(parts), initial=len(reused), disable=not progress, delay=2, leave=False) as bar,
        contextlib.closing(finished(calls, executor, workers)) as outcomes,  # type: ignore[type-var]
    ):
        for label, outcome in outcomes:
            if isinstance(outcome, tuple):
                results[label] = outcome[0].from_tree(outcome[1])
            else:
                failures[label] = _cause(outcome) if isinstance(outcome, BaseException) else outcome
            if label in results and paths:
                results[label].tree.attrs["fingerprint"] = marks[label]
                try:
                    results[label].save(paths[label])
                except (OSError, InputError) as error:
                    warnings.warn(f"The fit of {label} could not be saved: {error}", RuntimeWarning, stacklevel=2)
            bar.update()
    fits = Fits(*({label: own[label] for label in parts if label in own} for own in (results, failures)), reused)  # type: ignore[call-arg, arg-type]
    if doubts := fits.warnings:
        more = f" See .warnings for {len(doubts) - 1} more." * (len(doubts) > 1)
        warnings.warn(f"{fits.headline()} {doubts[-1]}{more}", SaltusWarning, stacklevel=2)
    return fits


def split(table: pd.DataFrame, by: str) -> dict[Hashable, pd.DataFrame]:
    """The rows of each label, without the column of labels."""
    labels, source = table[column(table, by)], Source.of(table)
    if labels.ndim > 1:
        raise InputError(f"The data has more than one column named {by!r}.")
    table = table.drop(columns=labels.name)
    if stray := int((labels.isna() & table.notna().any(axis=1)).sum()):
        raise InputError(f"{stray:,} of the rows have no label in {labels.name!r}. Fill it in for every row.")
    if table.empty:
        raise InputError("The data has no rows.")
    if labels.dtype.kind == "f" and (labels.dropna() % 1 == 0).all():
        labels = labels.astype("Int64")
    parts = table.groupby(labels.array, sort=False, observed=True)
    return {label: replace(source, rows=len(part), dropped={}).onto(part.infer_objects()) for label, part in parts}


def file_names(labels: Mapping[Hashable, Any]) -> dict[Hashable, str]:
    """A different name for each label, that is safe on any system, even one that ignores letter case."""
    texts = {label: str(label) for label in labels}
    counts = pd.Series([text.lower() for text in texts.values()]).value_counts()
    return {
        label: text
        if re.fullmatch(r"[A-Za-z0-9][\w.-]{0,60}", text, re.ASCII) and counts[text.lower()] == 1
        else f"{re.sub(r'[^A-Za-z0-9]+', '_', text)[:60]}-{hashlib.sha256(repr(label).encode()).hexdigest()[:8]}"
        for label, text in texts.items()
    }


def _folder(out: str | PathLike[str]) -> Path:
    try:
        (folder := Path(out).expanduser()).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {out} as the folder for the results: {error.strerror}.") from None
    return folder


def _fit(job: Callable[..., Result], part: Any, options: dict[str, Any]) -> tuple[type[Result], xr.DataTree] | str:
    """In a worker: the result as plain arrays, or why there is none. The worker needs no access to the folder."""
    try:
        with warnings.catch_warnings(action="ignore", category=SaltusWarning):
            result = job(part, **options)
        if not isinstance(result, Result):
            raise InputError(f"The job must return a result of saltus, not {type(result).__name__}.")
        return type(result), result.tree
    except Exception as error:
        return _cause(error)


def _cause(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"


def _contents(part: Any) -> Any:
    """What a fit depends on: a file's bytes and not its path, and a table's cells and not the rest of its file."""
    if isinstance(part, str | PathLike) and (path := Path(part).expanduser()).is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return part


class _Describer(pickle.Pickler):
    """Its bytes are never loaded. They change when a table's cells do, or the file that defines a function."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            source, counts = Source.of(value), value.index.dtype.kind == "i" and value.index.name in (None, LINE)
            cells = pd.util.hash_pandas_object(value, index=not counts)
            return (
                list(map(str, value.columns)),
                cells.to_numpy().tobytes(),
                source.time_unit,
                source.origins,
                source.units,
            )
        if inspect.isfunction(value):
            code, closure = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
            # In a notebook there is no file, and no telling what else the function depends on.
            text = Path(code.co_filename).read_bytes()
            return code.co_qualname, code.co_firstlineno, code.co_code, text, closure, value.__defaults__
        return None


def _fingerprint(value: Any) -> str:
    """What cannot be described gets a new mark each time, and so is fitted again."""
    describer = _Describer(stream := io.BytesIO())
    describer.fast = True  # or equal values would differ by which of their parts are shared
    try:
        describer.dump(value)
    except pickle.PicklingError, OSError, TypeError, ValueError, AttributeError, RecursionError:
        return uuid.uuid4().hex
    return hashlib.sha256(stream.getvalue()).hexdigest()
