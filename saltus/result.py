"""The one result shape: a DataTree of NumPy arrays and a JSON summary, which every job saves and shows alike."""

import html
import json
import warnings
from abc import ABC, abstractmethod
from importlib.metadata import version
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

import saltus
from saltus.equations.errors import InputError
from saltus.files.limits import check_input
from saltus.files.source import Source
from saltus.files.writing import replacing

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
ARVIZ_GROUPS = ("posterior", "sample_stats", "log_likelihood", "observed_data")
ESTIMATE = ("mean", "sd", "low", "high")
CHECKED = 512  # an array of this many numbers is saved with a checksum; on a smaller one that would double its size


class SaltusWarning(UserWarning):
    """A result should not be taken at face value; the message says what to do."""


class Result(ABC):
    """What a job found.

    Attributes
    ----------
    tree : xarray.DataTree
        Every array, in the data's units. The root's attributes hold the summary, the settings and the source as JSON.
    """

    def __init__(self, tree: xr.DataTree) -> None:
        self.tree = tree

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """The result that a saved tree holds."""
        return cls(tree)

    @classmethod
    def build(
        cls,
        groups: dict[str, xr.Dataset],
        *,
        summary: dict[str, Any],
        settings: dict[str, Any],
        data: pd.DataFrame | Source | None = None,
    ) -> Self:
        """Assemble a new result, and raise each of `summary["warnings"]` as a `SaltusWarning`.

        `data` is the table that the job read, or its source. It gives the summary "dropped_rows", "units" and "notes".
        """
        source = Source.of(data) if isinstance(data, pd.DataFrame) else data or Source()
        if data is not None:
            units = {name: source.unit(name) for name in source.units | source.origins}
            summary = summary | {"dropped_rows": sum(source.dropped.values()), "units": units, "notes": source.notes}
        tree = xr.DataTree.from_dict(groups)
        tree.attrs = {
            "saltus_format": FORMAT_VERSION,
            "saltus_version": version("saltus"),
            "kind": cls.__name__,
            "summary": json.dumps(summary),
            "settings": json.dumps(settings),
        }
        for message in summary["warnings"]:
            warnings.warn(message, SaltusWarning, stacklevel=3)
        return cls(source.onto(tree))

    @abstractmethod
    def headline(self) -> str:
        """The finding in a line or two."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """One row for each estimate, with columns mean, sd, low and high (a 95% interval).

        An estimate from `Source.dated` adds the columns date, date_low and date_high, which are shown instead.
        """

    @abstractmethod
    def plot(self) -> Figure:
        """The overview figure."""

    @property
    def warnings(self) -> list[str]:
        return self.to_dict()["warnings"]

    @property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.tree.attrs["settings"])

    @property
    def source(self) -> Source:
        """The input's file and checksum, its units and the origin of its dates, and the rows that were left out."""
        return Source.of(self.tree)

    def mark_axis(self, axis: Axis, name: str) -> None:
        """Label a plot's axis with a column's name and unit, as plain text. Numbers that were dates are shown so."""
        from saltus.files.axes import mark_axis

        mark_axis(axis, self.source, name)

    def to_dict(self) -> dict[str, Any]:
        """The summary, as the command prints it with `--json`."""
        return json.loads(self.tree.attrs["summary"])

    def to_text(self) -> str:
        table = self._shown()
        parts = [self.headline(), "" if table.empty else table.to_string(), "\n".join(self.source.describe())]
        return "\n\n".join(filter(None, parts))

    def to_arviz(self, groups: dict[str, xr.Dataset] | None = None) -> xr.DataTree:
        """The draws, as ArviZ takes them."""
        if groups is None:
            groups = {name: self.tree[name].to_dataset() for name in ARVIZ_GROUPS if name in self.tree}
        return xr.DataTree.from_dict(groups)

    def save(self, path: str | PathLike[str]) -> None:
        """Write NetCDF for `saltus.load`. A file already at `path` is replaced only by a complete one."""
        encoding = {
            node.path: {
                name: {"fletcher32": True, "zlib": array.dtype.kind != "f"}
                for name, array in node.data_vars.items()
                if array.size >= CHECKED and array.dtype.kind in "biuf"
            }
            for node in self.tree.subtree
        }
        with replacing(path) as scratch:
            self.tree.to_netcdf(scratch, engine="h5netcdf", encoding=encoding)

    def __repr__(self) -> str:
        return "\n\n".join([self.to_text(), *(f"Warning: {message}" for message in self.warnings)])

    def _repr_html_(self) -> str:
        headline = "<br>".join(map(html.escape, self.headline().splitlines()))
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in self.source.describe())
        notes += "".join(f"<p><b>Warning:</b> {html.escape(message)}</p>" for message in self.warnings)
        # These classes keep a notebook from setting text between dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{headline}</p>{self._shown().to_html()}{notes}</div>'

    def _shown(self) -> pd.DataFrame:
        table, unit = self.table(), self.source.time_unit
        rows = [_rounded(row, unit) for row in table.to_dict("records")]
        return pd.DataFrame(rows, table.index, ["mean", "sd", "2.5%", "97.5%"])


def load(path: str | PathLike[str]) -> Any:
    """Open a result written by `save` or `--out`."""
    file = check_input(path)
    try:
        with xr.open_datatree(file, engine="h5netcdf") as opened:
            kind = _kind(opened.attrs, path)
            tree = opened.load()
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        cause = "cut short" if "truncated" in str(error) else "damaged, or is not a result saved by saltus"
        raise InputError(f"Cannot open {path}: it is {cause} ({error}).") from None
    return kind.from_tree(tree)


def _kind(attrs: dict[Any, Any], path: str | PathLike[str]) -> type[Result]:
    if (found := attrs.get("saltus_format", 0)) > FORMAT_VERSION:
        raise InputError(f"{path} has format {found}, from a newer saltus than this one. Upgrade to open it.")
    kind = getattr(saltus, str(attrs.get("kind")), None)
    if not (found and isinstance(kind, type) and issubclass(kind, Result)):
        raise InputError(f"{path} is not a result saved by saltus.")
    return kind


def estimate(draws: np.ndarray) -> dict[str, float]:
    """The mean, standard deviation and central 95% interval of posterior draws."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return {"mean": float(np.mean(draws)), "sd": float(np.std(draws)), "low": float(low), "high": float(high)}


def _rounded(row: dict[str, Any], time_unit: str) -> list[str]:
    """An estimate as text, down to the second digit of its sd."""
    mean, sd, low, high = (float(row[name]) for name in ESTIMATE)
    if isinstance(row.get("date"), str):
        return [row["date"], f"{sd:.2g} {time_unit}", row["date_low"], row["date_high"]]
    size = np.nanmax(np.abs([mean, sd, low, high])) if sd > 0 else 0
    digits = int(np.clip(np.floor(np.log10(size)) - np.floor(np.log10(sd)) + 2, 2, 15)) if 0 < size < np.inf else 6
    return [f"{mean:.{digits}g}", f"{sd:.2g}", f"{low:.{digits}g}", f"{high:.{digits}g}"]
