"""Named arrays and xarray objects as tables."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from saltus.equations.errors import InputError
from saltus.files.limits import check_size
from saltus.files.source import Source

if TYPE_CHECKING:
    import xarray as xr

ROUNDING = 1e-6  # an imaginary part this much smaller than the real one was left by a Fourier transform


def from_xarray(data: xr.Dataset | xr.DataArray, source: Source) -> pd.DataFrame:
    """The largest variable and those that share its axes, with a column for each coordinate."""
    if hasattr(data, "to_dataset"):
        data = data.to_dataset(name=data.name or "u")
    largest = max((data.data_vars or data.coords).values(), key=lambda variable: variable.size, default=None)
    if largest is None or not largest.ndim:
        raise InputError("The data holds no array.")
    if data.data_vars:
        data = data.drop_dims([dim for dim in data.dims if dim not in largest.dims])
    check_size(math.prod(data.sizes.values()), len(data.variables))
    for name, variable in data.variables.items():
        if unit := str(variable.attrs.get("units", "")):
            source.units[str(name)] = unit
    table, axes = data.to_dataframe(), list(data.dims)
    # An axis with no index comes as a column, beside an index that only counts.
    table = table.reset_index([name for name in axes if name not in table]).reset_index(drop=True)
    if len(axes) > 1 and (bare := [str(name) for name in axes if name not in data.variables]):
        source.notes.append(f"The data gives no values for {', '.join(bare)}, which is counted from 0.")
    return table[axes + [name for name in table if name not in axes]]


def from_arrays(arrays: Mapping[str, Any], axes: Sequence[str] | None) -> pd.DataFrame:
    """Columns of equal length, or fields on a grid with an array for each axis."""
    try:
        if all(np.ndim(array) <= 1 for array in arrays.values()):
            return pd.DataFrame(arrays)
    except ValueError as error:
        raise InputError(f"The data is not a table of columns of equal length: {error}.") from None
    arrays = {name: np.squeeze(array) for name, array in arrays.items()}
    shape = max(arrays.values(), key=lambda array: (array.ndim, array.size)).shape
    check_size(math.prod(shape), len(arrays))
    lines = {name: array for name, array in arrays.items() if array.ndim == 1 and len(shape) > 1}
    shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    if any(array.shape != shape and array.ndim and name not in lines for name, array in arrays.items()):
        raise InputError(f"The arrays do not lie on one grid. Their shapes are: {shapes}.")
    if axes and [len(lines.get(name, ())) for name in axes] != list(shape):
        raise InputError(f"The axes {', '.join(axes)} do not span the shape {shape}. The arrays are: {shapes}.")
    columns = {}
    for name, line in lines.items():
        along = [axis for axis, size in enumerate(shape) if size == len(line)]
        if axes and name in axes:
            along = [list(axes).index(name)]
        if len(along) > 1:
            raise InputError(
                f"Cannot tell along which axis {name} runs, since the shapes are: {shapes}. "
                "Name the axes in order, as in --axes x,t (axes= in saltus.read)."
            )
        if along:
            columns[name] = np.expand_dims(line, [axis for axis in range(len(shape)) if axis != along[0]])
    columns |= {name: array for name, array in arrays.items() if name not in lines}
    return pd.DataFrame({name: np.broadcast_to(array, shape).ravel() for name, array in columns.items()})


def real_parts(table: pd.DataFrame) -> pd.DataFrame:
    """A complex column u becomes u_re and u_im."""
    for name in [name for name, dtype in table.dtypes.items() if dtype.kind == "c"]:
        values = table[name].to_numpy()
        if np.nanmax(np.abs(values.imag), initial=0) <= ROUNDING * np.nanmax(np.abs(values.real), initial=0):
            table = table.assign(**{name: values.real})
        else:
            table = table.drop(columns=name).assign(**{f"{name}_re": values.real, f"{name}_im": values.imag})
    return table
