"""From a result, saved or not, back to exact fits of its draws."""

import numpy as np

from saltus.equations.errors import InputError
from saltus.inference.condensing import condensed
from saltus.inference.fit import Fit, Profiles
from saltus.jumps.draws import kind
from saltus.jumps.preparing import prepare
from saltus.jumps.result import JumpFit


class Rebuilder:
    """`typical` lists the draws in which each coefficient has its most probable structure, or most of them do."""

    def __init__(self, result: JumpFit) -> None:
        settings, self.result = result.settings, result
        if not settings["refine"]:
            raise InputError("This needs the posterior given the readings. Fit again with refine=True.")
        self.problem = {key: settings[key] for key in ("equation", "unknown", "conditions", "periodic", "hidden")}
        self.fields = {name: result.spline(name) for name in result.tree["fields"].children}
        self.study = condensed(prepare(result.data, **self.problem)[0], self.fields)
        self.groups = {
            name: (kind(coords), result.group(f"coefficients/{name}"))
            for name, coords in self.study.problem.unknowns.items()
        }
        votes = np.sum([own.typical(group) for own, group in self.groups.values()], axis=0)
        self.typical = np.flatnonzero(votes == votes.max()).tolist()

    def shapes(self, draw: int) -> Profiles:
        return {name: own.shape(group, draw, self.study, name) for name, (own, group) in self.groups.items()}

    def fit(self, draw: int) -> Fit:
        """The fields that obey the equation with this draw's coefficients, and are the nearest to the readings."""
        summary, trust = self.result.to_dict(), []
        for name, own in self.study.readings.items():
            kept = np.ones(len(own.values)) if own.repeats > 1 else ~self.result.readings(name)[2]
            trust.append(kept * own.repeats**0.5 / summary["noise"][name]["mean"])
        return Fit.start(self.study, self.shapes(draw), summary["cells"], self.fields, np.concatenate(trust))
