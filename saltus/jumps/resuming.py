"""Keeping the finished stages of a fit that is interrupted, so that the same call goes on from them."""

import hashlib
import json
import sys
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from saltus.equations.study import Study
from saltus.files.writing import replacing
from saltus.inference.fit import Profiles
from saltus.jumps.draws import kind
from saltus.jumps.stages import Groups
from saltus.result import FORMAT_VERSION
from saltus.runtime import cache_folder


class Checkpoint:
    """`groups` holds what stages 1 and 2 have found, and `reached` the last coefficients that stage 3 fitted."""

    def __init__(self, study: Study, table: pd.DataFrame, settings: Mapping[str, Any]) -> None:
        digest = hashlib.sha256(json.dumps([FORMAT_VERSION, settings]).encode() + table.to_numpy().tobytes())
        self.study, self.path = study, cache_folder() / "interrupted" / f"{digest.hexdigest()[:24]}.nc"
        self.groups: Groups = {}
        self.reached: Profiles = {}
        if self.path.exists():
            with xr.open_datatree(self.path, engine="h5netcdf") as tree:
                self.groups = {node.path[1:]: node.to_dataset().load() for node in tree.subtree if node.has_data}
            for name, coords in study.problem.unknowns.items():
                if group := self.groups.pop(f"reached/{name}", None):
                    self.reached = {**self.reached, name: kind(coords).shape(group, 0, study, name)}

    def reach(self, profiles: Profiles) -> None:
        self.reached = profiles

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        unknowns = self.study.problem.unknowns
        if error is None:
            self.path.unlink(missing_ok=True)
        elif issubclass(error, KeyboardInterrupt) and (self.groups or self.reached):
            reached = {f"reached/{name}": kind(unknowns[name]).stored([own]) for name, own in self.reached.items()}
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as scratch:
                xr.DataTree.from_dict(self.groups | reached).to_netcdf(scratch, engine="h5netcdf")
            print(f"The finished stages are in {self.path}. Run the same fit to go on from them.", file=sys.stderr)
