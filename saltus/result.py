"""The one result shape: a DataTree of NumPy arrays and a JSON summary, which every job saves and shows alike."""

import html
import json
import tempfile
import warnings
from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

import saltus
from saltus.equations.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
ARVIZ_GROUPS = ("posterior", "sample_stats", "log_likelihood", "observed_data")


class SaltusWarning(UserWarning):
    """A result should not be taken at face value; the message says what to do."""


class Result(ABC):
    """What a job found.

    Attributes
    ----------
    tree : xarray.DataTree
        Every array, in the data's units. The root's attributes hold the summary and the settings as JSON.
    """

    def __init__(self, tree: xr.DataTree) -> None:
        self.tree = tree

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """The result that a saved tree holds."""
        return cls(tree)

    @classmethod
    def build(cls, groups: dict[str, xr.Dataset], *, summary: dict[str, Any], settings: dict[str, Any]) -> Self:
        """Assemble a new result, and raise each of `summary["warnings"]` as a `SaltusWarning`."""
        tree = xr.DataTree.from_dict(groups)
        tree.attrs = {
            "saltus_format": FORMAT_VERSION,
            "kind": cls.__name__,
            "summary": json.dumps(summary),
            "settings": json.dumps(settings),
        }
        for message in summary["warnings"]:
            warnings.warn(message, SaltusWarning, stacklevel=3)
        return cls(tree)

    @abstractmethod
    def headline(self) -> str:
        """The finding in a line or two."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """One row for each estimate, with columns mean, sd, low and high (a 95% interval)."""

    @abstractmethod
    def plot(self) -> "Figure":
        """The overview figure."""

    @property
    def warnings(self) -> list[str]:
        return self.to_dict()["warnings"]

    @property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.tree.attrs["settings"])

    def to_dict(self) -> dict[str, Any]:
        """The summary, as the command prints it with `--json`."""
        return json.loads(self.tree.attrs["summary"])

    def to_text(self) -> str:
        return f"{self.headline()}\n\n{_rounded(self.table()).to_string()}"

    def to_arviz(self, groups: dict[str, xr.Dataset] | None = None) -> Any:
        """The draws, in the container that the installed ArviZ takes."""
        import arviz

        if groups is None:
            groups = {name: self.tree[name].to_dataset() for name in ARVIZ_GROUPS if name in self.tree}
        tree = xr.DataTree.from_dict(groups)
        return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree

    def save(self, path: str | PathLike[str]) -> None:
        """Write NetCDF for `saltus.load`. A file already at `path` is replaced only by a complete one."""
        path = Path(path)
        if not path.parent.is_dir():
            raise InputError(f"Cannot save {path}: there is no folder {path.parent}.")
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            self.tree.to_netcdf(Path(scratch, "result.nc"), engine="h5netcdf")
            Path(scratch, "result.nc").replace(path)

    def __repr__(self) -> str:
        return "\n\n".join([self.to_text(), *(f"Warning: {message}" for message in self.warnings)])

    def _repr_html_(self) -> str:
        headline = "<br>".join(map(html.escape, self.headline().splitlines()))
        notes = "".join(f"<p><b>Warning:</b> {html.escape(message)}</p>" for message in self.warnings)
        return f"<div><p>{headline}</p>{_rounded(self.table()).to_html()}{notes}</div>"


def load(path: str | PathLike[str]) -> Any:
    """Open a result written by `save` or `--out`."""
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open {path} as a saved result: {error}") from None
    if tree.attrs.get("saltus_format", 0) > FORMAT_VERSION:
        raise InputError(f"{path} has format {tree.attrs['saltus_format']}, from a newer saltus. Upgrade to open it.")
    kind = getattr(saltus, tree.attrs.get("kind", ""), None)
    if not (isinstance(kind, type) and issubclass(kind, Result)):
        raise InputError(f"{path} is not a result saved by saltus.")
    return kind.from_tree(tree)


def estimate(draws: np.ndarray) -> dict[str, float]:
    """The mean, standard deviation and central 95% interval of posterior draws."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return {"mean": float(np.mean(draws)), "sd": float(np.std(draws)), "low": float(low), "high": float(high)}


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Each row as text, down to the second digit of its sd."""

    def row(values: pd.Series) -> pd.Series:
        size, sd = values.abs().max(), values["sd"]
        digits = int(np.clip(np.floor(np.log10(size)) - np.floor(np.log10(sd)) + 2, 2, 15)) if sd > 0 else 6
        return pd.Series({name: f"{value:.{2 if name == 'sd' else digits}g}" for name, value in values.items()})

    return table.apply(row, axis=1).rename(columns={"low": "2.5%", "high": "97.5%"})
