"""From a result, saved or not, back to exact fits of its draws."""

import numpy as np

from saltus.equations.errors import InputError
from saltus.inference.fit import Fit, Profiles
from saltus.jumps.draws import kind
from saltus.jumps.result import JumpFit
from saltus.jumps.stages import prepare


class Rebuilder:
    """`typical` lists the draws in which each coefficient has its most probable structure, or most of them do."""

    def __init__(self, result: JumpFit) -> None:
        settings, self.result = result.settings, result
        if not settings["refine"]:
            raise InputError("This needs the posterior given the readings. Fit again with refine=True.")
        self.problem = {key: settings[key] for key in ("equation", "unknown", "conditions", "periodic", "hidden")}
        self.study = prepare(result.data, **self.problem)[0]
        self.groups = {
            name: (kind(coords), result.group(f"coefficients/{name}"))
            for name, coords in self.study.problem.unknowns.items()
        }
        votes = np.sum([own.typical(group) for own, group in self.groups.values()], axis=0)
        self.typical = np.flatnonzero(votes == votes.max())

    def shapes(self, draw: int) -> Profiles:
        return {name: own.shape(group, draw, self.study, name) for name, (own, group) in self.groups.items()}

    def fit(self, draw: int) -> Fit:
        """The fields that obey the equation with this draw's coefficients, and are the nearest to the readings."""
        result, summary = self.result, self.result.to_dict()
        trust = [~result.readings(name)[2] / summary["noise"][name]["mean"] for name in self.study.readings]
        fields = {name: result.spline(name) for name in self.study.problem.fields}
        return Fit.start(self.study, self.shapes(draw), summary["cells"], fields, np.concatenate(trust))
