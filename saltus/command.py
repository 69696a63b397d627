"""The `saltus` command: a thin layer over the Python functions."""

import functools
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import saltus

if TYPE_CHECKING:
    from saltus.result import Result


class BadInput(click.ClickException):
    exit_code = 2


class Output(click.Path):
    """A file to write, refused before the work starts if it could not be written."""

    def __init__(self, *suffixes: str) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)
        self.suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        click.Path(exists=True, file_okay=False, writable=True).convert(Path(value).parent, param, ctx)
        if self.suffixes and Path(value).suffix.lower() not in self.suffixes:
            self.fail(f"{value} must end in {' or '.join(self.suffixes)}", param, ctx)
        return super().convert(value, param, ctx)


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


@click.group()
def main() -> None:
    """Find where a PDE's coefficient jumps, and to what, with honest intervals."""


def job(run: Callable[..., "Result"]) -> click.Command:
    """Make a command of a function that returns a result, with the options that every job takes."""

    @main.command()
    @click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same result.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
    @click.option("--out", type=Output(), help="Save the whole result as NetCDF, for saltus.load.")
    @click.option("--plot", type=Output(".png", ".pdf", ".svg"), help="Write the figure.")
    @functools.wraps(run)
    def command(as_json: bool, out: Path | None, plot: Path | None, **options: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", saltus.SaltusWarning)
                result = run(**options)
        except saltus.InputError as error:
            raise BadInput(str(error)) from None
        for warning in result.warnings:
            click.echo(f"Warning: {warning}", err=True)
        click.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else result.to_text())
        if out:
            result.save(out)
        if plot:
            result.plot().savefig(plot, dpi=130)

    return command
