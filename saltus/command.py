"""The `saltus` command: a thin layer over the Python functions. Nothing slow is imported until it is needed."""

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import saltus
from saltus.equations.text import Text
from saltus.files.limits import check_input
from saltus.files.writing import check_output, replacing

if TYPE_CHECKING:
    from saltus.result import Result


class BadInput(click.ClickException):
    exit_code = 2


class Table(click.ParamType):
    """A data file. Under `job`, it brings the reading options, and the function gets the table that they give."""

    name = "FILE"

    def __init__(self, *, empty: bool = False) -> None:
        self.empty = empty  # whether a header with no rows will do


class Output(click.ParamType):
    """A file to write. `job` refuses it before the work starts if it cannot be written, or is an input."""

    name = "FILE"

    def __init__(self, *suffixes: str) -> None:
        self.suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if self.suffixes and Path(value).suffix.lower() not in self.suffixes:
            self.fail(f"{value} must end in {' or '.join(self.suffixes)}", param, ctx)
        return Path(value).expanduser()


class Range(click.ParamType):
    """NAME=A:B, as (name, (A, B))."""

    name = "NAME=A:B"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        name, _, ends = value.partition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            self.fail(f"{value!r} is not a name and two numbers, such as x=0:6.28", param, ctx)
        return name.strip(), (low, high)


def _pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [[part.strip() for part in text.split("=", 1)] for text in texts]
    if not all(len(pair) == 2 and all(pair) for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
        raise click.BadParameter("give each name once, with its header, as in x='Depth (m)'")
    return {name: header for name, header in pairs}


SHOWING = [
    click.Option(["--seed"], type=click.IntRange(0), default=0, help="The same seed gives the same result."),
    click.Option(["--json", "as_json"], is_flag=True, help="Print JSON in place of the table."),
    click.Option(["--out"], type=Output(), help="Save the whole result as NetCDF, for saltus.load."),
    click.Option(["--plot"], type=Output(".png", ".pdf", ".svg"), help="Write the figure."),
]
READING = [
    click.Option(["--column", "columns"], multiple=True, callback=_pairs, metavar="NAME=HEADER", help="Name a column."),
    click.Option(
        ["--wide"], metavar="NAME", help="There is a column for each sensor, whose header gives this coordinate."
    ),
    click.Option(["--time-unit"], metavar="ms|s|min|h|d|yr", help="What dates and durations count in: s by default."),
    click.Option(["--time-origin"], metavar="DATE", help="What dates count from: the earliest by default."),
    click.Option(["--dates"], type=click.Choice(["dmy", "mdy", "ymd"]), help="The order of day, month and year."),
    click.Option(["--decimal"], type=click.Choice([".", ","]), help="The decimal mark, if the numbers do not show it."),
    click.Option(["--missing"], type=float, multiple=True, help="A number that marks a failed reading."),
    click.Option(["--sheet"], metavar="NAME", help="The sheet of a workbook."),
    click.Option(["--axes"], metavar="X,T", help="The arrays along each axis of a grid in a .npz or .mat file."),
    click.Option(["--encoding"], metavar="NAME", help="Of a text file: UTF-8 by default."),
]
MANY = [
    click.Option(["--by"], metavar="COLUMN", help="Fit each label's rows alone. --out is then a folder, and resumes."),
    click.Option(["--workers"], type=click.IntRange(1), help="With --by, how many processes: one a core by default."),
    click.Option(["--scheduler"], metavar="ADDRESS", help="With --by, run on this Dask cluster."),
]


@click.group()
def main() -> None:
    """Find where a PDE's coefficient jumps, and to what, with honest intervals."""


def job(run: Callable[..., Result]) -> click.Command:
    """Make a command of a function that returns a result, with the options that every job takes.

    Before the function is called, every `Output` is checked, any `--equation` is parsed, and every `Table` is read.
    """

    @main.command()
    @functools.wraps(run)
    def command(**options: Any) -> None:
        many = {own.name: options.pop(own.name) for own in MANY if own.name in options}
        reading = {own.name: value for own in READING if (value := options.pop(own.name, None))}
        files = {name: options[name] for name in tables if options[name] is not None}
        outputs = {str(own.name): options[str(own.name)] for own in command.params if isinstance(own.type, Output)}
        with _bad_input():
            if not many.get("by") and any(many.values()):
                raise saltus.InputError("--workers and --scheduler go with --by.")
            if many.get("by"):
                del outputs["out"]
                reading["labels"] = many["by"]
            _check_outputs([path for path in outputs.values() if path], list(files.values()))
            for text in options.get("equation", ()):
                Text.read(text)
            options |= _read(files, tables, reading)
            as_json, out, plot = (options.pop(name) for name in ("as_json", "out", "plot"))
            with warnings.catch_warnings(action="ignore", category=saltus.SaltusWarning):
                if many.get("by"):
                    _many(run, next(iter(tables)), list(outputs), options, as_json, out, plot, **many)
                else:
                    _deliver(run(**options), as_json, out, plot)

    tables = {str(own.name): own.type for own in command.params if isinstance(own.type, Table)}
    splits = any(isinstance(own, click.Argument) and own.required and own.name in tables for own in command.params)
    command.params += SHOWING + READING * bool(tables) + MANY * splits
    return command


@contextlib.contextmanager
def _bad_input() -> Iterator[None]:
    try:
        yield
    except saltus.InputError as error:
        raise BadInput(str(error)) from None


def _check_outputs(outputs: list[Path], inputs: list[str]) -> None:
    targets = [check_output(path) for path in outputs]
    for path, target in zip(outputs, targets):
        if target.exists() and any(Path(own).exists() and target.samefile(own) for own in inputs):
            raise saltus.InputError(f"Writing {path} would overwrite the input. Choose another name.")
        if targets.count(target) > 1:
            raise saltus.InputError(f"Two outputs would both be written to {path}.")


def _read(files: dict[str, str], kinds: dict[str, Table], options: dict[str, Any]) -> dict[str, Any]:
    """Where a command reads several files, a `--column` applies to those that have it, and `--wide` to the first."""
    for path in files.values():
        check_input(path)
    if not files:
        return {}
    from saltus.files.names import header_for
    from saltus.reading import read

    tables, columns, wide = {}, options.pop("columns", {}), options.pop("wide", None)
    unused = dict(columns)
    for name, path in files.items():
        if len(files) == 1:
            tables[name] = read(path, columns, wide=wide, **options)
        else:
            whole = read(path, **options)
            own = {new: old for new, old in columns.items() if header_for(whole, old)}
            unused = {new: old for new, old in unused.items() if new not in own}
            last = len(tables) == len(files) - 1
            tables[name] = read(path, own | (unused if last else {}), wide=None if tables else wide, **options)
        if tables[name].empty and not kinds[name].empty:
            raise saltus.InputError(f"{path} has no rows.")
    return tables


def _deliver(result: Any, as_json: bool, out: Path | None, plot: Path | None) -> None:
    """The result is saved before it is printed, and printed even if it could not be saved."""
    try:
        with _writing(out):
            if out:
                result.save(out)
    finally:
        for warning in result.warnings:
            click.echo(f"Warning: {warning}", err=True)
        click.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else result.to_text())
    if plot:
        _draw(result, plot)


def _draw(result: Result, path: Path) -> None:
    with _writing(path), replacing(path) as scratch:
        result.plot().savefig(scratch, dpi=130)


@contextlib.contextmanager
def _writing(path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror or error}.") from None


def _many(
    run: Callable[..., Result],
    table: str,
    outputs: list[str],
    options: dict[str, Any],
    as_json: bool,
    out: Path | None,
    plot: Path | None,
    *,
    by: str,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """One fit for each label. Each output file gets the label in its name."""
    from saltus.many import file_names, fit_many, split

    parts = split(options.pop(table), by)
    names = file_names(parts)
    paths = {name: options.pop(name) for name in outputs if options.get(name)}

    def labelled(path: Path, label: Any) -> Path:
        return path.with_stem(f"{path.stem}-{names[label]}")

    arguments = {
        label: {table: part} | {name: labelled(path, label).absolute() for name, path in paths.items()}
        for label, part in parts.items()
    }
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(_client(scheduler)) if scheduler else None
        fits = fit_many(functools.partial(_call, run, options), arguments, out=out, executor=client, workers=workers)
    _deliver(fits, as_json, None, None)
    for label, result in fits.items() if plot else ():
        _draw(result, labelled(plot, label))  # type: ignore[arg-type]
    if fits.failures:
        raise SystemExit(1)


def _call(run: Callable[..., Result], shared: dict[str, Any], own: dict[str, Any]) -> Result:
    return run(**shared, **own)


def _client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, set_as_default=False)
    except ImportError:
        raise saltus.InputError("--scheduler needs Dask: pip install 'dask[distributed]'.") from None
    except (OSError, ValueError) as error:
        raise saltus.InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None


@main.command(params=[own for own in SHOWING if own.name in ("as_json", "plot")])
@click.argument("file")
def show(file: str, as_json: bool, plot: Path | None) -> None:
    """Print a saved result again, or draw it."""
    with _bad_input():
        _check_outputs([plot] if plot else [], [file])
        _deliver(saltus.load(file), as_json, None, plot)
