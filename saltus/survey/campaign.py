"""The loop of a survey on checked arrays: take readings, judge the map, and plan the next sites."""

import functools
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from saltus.inference.gp_field import Field, Fits
from saltus.inference.gp_fit import Fit
from saltus.inference.gp_posterior import Kernel, Readings
from saltus.inference.level_sets import Goal, class_probabilities, judge, judge_for_good, macro_f1
from saltus.inference.site_choice import Situation, best_value, choose

# Readings for each axis, with a learned kernel: spread out first; before any stop; before a stop with a class unseen.
OPENING, FEWEST, FEWEST_UNSEEN = 5, 10, 50
# A stop is confirmed by a refit, unless the readings have grown by less than this factor since the last one.
FRESH = 1.02
# A flexible kernel can pass through noise. With less evidence than this, a stop waits for sites to be read twice.
NOISE_FREEDOM = 10
# A kernel learned from one or two readings in a patch can be wildly sure of a wrong outline. So a stop needs this
# many readings for each axis on each side of a threshold, and as many since one missed its prediction by SURPRISE sd.
WITNESSES, SURPRISE = 4, 4.0
PROGRESS = ("readings", "expected_wrong", "undecided", "f1", "surprised")

_thread_pools = functools.cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """BLAS on one thread: the products are small, and their rounding must not depend on the machine's cores."""
    return _thread_pools().limit(limits=1, user_api="blas")


@dataclass(frozen=True)
class Plan:
    """A survey's choices, apart from its arrays. `custom` says that the priors are not the default ones."""

    names: list[str]
    goal: Goal
    rule: str
    noise: float | None
    travel: float
    seed: int
    learns: bool
    custom: bool


class Campaign:
    """The state of a survey. `cost` is infinite at an excluded site, and `record` is the published rule's memory."""

    def __init__(
        self, plan: Plan, field: Field, cost: np.ndarray, area: np.ndarray, record: np.ndarray | None = None
    ) -> None:
        self.plan, self.field, self.cost, self.area = plan, field, cost, area
        self.record = np.repeat([[-np.inf], [np.inf], [-1.0]], len(cost), axis=1) if record is None else record
        self.progress: list[list[float]] = []
        self._judge()

    def add(self, new: Readings, truth: np.ndarray | None = None) -> None:
        surprised = self._surprising(new)
        with one_thread():
            self.field.add(new)
            self._judge()
            if self.plan.learns and not self.verdict.undecided.any() and self.field.refit(FRESH):
                self._judge()
        score = np.nan if truth is None else self.f1(truth)
        self.progress.append([self.field.count, self.expected_wrong, self.verdict.undecided.mean(), score, surprised])

    def _surprising(self, new: Readings) -> bool:
        """Whether a reading at a candidate is further from the map than its sd and the tolerance allow."""
        if not (self.plan.learns and self.field.informed):
            return False
        for point, value, noise in zip(*new):
            site = (distances := self.field.distances(point)).argmin()
            sd = np.sqrt(self.belief.sd[site] ** 2 + self.field.posterior.scatter(noise))
            if distances[site] == 0 and abs(value - self.belief.mean[site]) > max(
                SURPRISE * sd, self.plan.goal.tolerance
            ):
                return True
        return False

    def _judge(self) -> None:
        self.belief = self.field.belief()
        if self.plan.rule == "published":
            self.verdict, self.record = judge_for_good(self.plan.goal, self.belief, self.record)
        else:
            self.verdict = judge(self.plan.goal, self.belief)

    @property
    def expected_wrong(self) -> float:
        if not (self.plan.goal.tolerance or self.plan.goal.extremes or self.plan.rule == "published"):
            return float(self.verdict.risk.mean())
        chances = class_probabilities(self.verdict, self.belief)
        return float(1 - chances[np.arange(len(chances)), self.verdict.labels].mean())

    @property
    def unseen(self) -> np.ndarray:
        """The thresholds that have all the readings on one side, or the whole estimated map."""
        thresholds, values, mean = self.verdict.thresholds, self.field.readings.values, self.belief.mean
        low, high = max(values.min(initial=np.inf), mean.min()), min(values.max(initial=-np.inf), mean.max())
        return thresholds[(thresholds < low) | (thresholds >= high)]

    @property
    def checking_noise(self) -> bool:
        """Whether the labels look settled, but on the word of a noise level that has hardly been measured."""
        unmeasured = np.isnan(self.field.readings.noise[-1:]).any() and self.field.noise_freedom < NOISE_FREEDOM
        return bool(unmeasured and not self.verdict.undecided.any() and self.belief.sd.any())

    @property
    def done(self) -> bool:
        if self.verdict.undecided.any() or self.checking_noise:
            return False
        if not self.plan.learns or not self.belief.sd.any():
            return True
        count, wait = self.field.count, WITNESSES * len(self.plan.names)
        if (
            any(surprised and count < at + wait for at, *_, surprised in self.progress[-wait:])
            or self.unwitnessed().any()
        ):
            return False
        return bool(self.field.informed and self._fewest() <= count <= FRESH * self.field.fits.fitted)

    def unwitnessed(self) -> np.ndarray:
        """The readable candidates on a side of a threshold that rests on too few readings."""
        found, values = np.zeros(len(self.cost), bool), self.field.readings.values
        for threshold in self.verdict.thresholds:
            above, read = self.belief.mean > threshold, np.sum(values > threshold)
            for side, count in ((above, read), (~above, len(values) - read)):
                if count < min(WITNESSES * len(self.plan.names), side.sum()):
                    found |= side
        return found & self.readable()

    def _fewest(self) -> int:
        return (FEWEST_UNSEEN if self.unseen.size else FEWEST) * len(self.plan.names)

    def f1(self, truth: np.ndarray) -> float:
        goal = self.plan.goal
        thresholds = np.sort(np.concatenate([goal.thresholds, np.multiply(goal.shares, truth.max())]))
        return macro_f1(self.verdict.labels, np.searchsorted(thresholds, truth))

    def readable(self) -> np.ndarray:
        return np.isfinite(self.cost) & np.isnan(self.field.exact)

    def choose(self, count: int) -> list[int]:
        """Up to `count` different sites in the order of visiting, each chosen as if the earlier ones were read."""
        plan, field, belief, verdict = self.plan, self.field, self.belief, self.verdict
        rng, chosen = np.random.default_rng([plan.seed, field.count]), list[int]()
        open_cost, nearest, here = (
            np.where(self.readable(), self.cost, np.inf),
            field.nearest,
            field.readings.points[-1:],
        )
        opening = not field.informed or field.count < OPENING * len(plan.names)
        settled = plan.learns and not verdict.undecided.any()
        unwitnessed = self.unwitnessed() if settled else np.zeros(len(open_cost), bool)
        searching = settled and (field.count < self._fewest() or unwitnessed.any())
        spread, noise = plan.learns and (opening or searching), self._next_noise()
        with one_thread():
            posterior = field.posterior.fork(0 if spread else count - 1)
            while len(chosen) < count and np.isfinite(open_cost).any():
                cost = open_cost
                if plan.travel and len(here):
                    cost = cost + plan.travel * cdist(here, field.candidates)[0]
                if spread:
                    cost = _confined(cost, unwitnessed)
                    site = best_value((np.minimum(nearest, 1e3) + 1e-9) * rng.uniform(0.9, 1.0, len(cost)), cost)
                else:
                    if self.checking_noise:
                        cost = _confined(cost, field.nearest == 0)
                    if chosen:
                        posterior.add(here[0], posterior.mean[chosen[-1]], noise)
                        belief = field.belief(posterior)
                        published = plan.rule == "published"
                        verdict = (
                            judge_for_good(plan.goal, belief, self.record)[0] if published else judge(plan.goal, belief)
                        )
                    site = choose(plan.rule, Situation(posterior, belief, verdict, cost, noise), rng)
                chosen.append(site)
                here, distances = field.candidates[[site]], field.distances(field.candidates[site])
                open_cost[distances == 0], nearest = np.inf, np.minimum(nearest, distances)
        return chosen

    def _next_noise(self) -> float:
        """The noise to expect of the next reading, which is NaN for the learned one."""
        stated = self.field.readings.noise
        if self.plan.noise is not None:
            return self.plan.noise
        return np.nan if np.isnan(stated[-1:]).all() else float(np.nanmedian(stated))

    def store(self) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
        """The arrays and settings from which `restore` goes on exactly."""
        field, (fit, *counts) = self.field, self.field.fits
        points, values, noise = field.readings
        state = {
            "point": (("site", "axis"), field.candidates),
            "cost": ("site", self.cost),
            "area": ("site", self.area),
            "record": (("part", "site"), self.record),
            "mode": (("shape", "latent"), fit.modes),
        }
        readings = {"point": (("reading", "axis"), points), "value": ("reading", values), "noise": ("reading", noise)}
        history = np.reshape(self.progress, (-1, len(PROGRESS))).T
        progress = {name: ("step", column) for name, column in zip(PROGRESS, history)}
        groups = {"state": xr.Dataset(state), "readings": xr.Dataset(readings), "progress": xr.Dataset(progress)}
        settings = {"plan": asdict(self.plan), "kernel": asdict(fit.kernel), "noise": fit.noise, "fits": counts}
        return {name: group.copy(deep=True) for name, group in groups.items()}, settings

    @classmethod
    def restore(cls, tree: xr.DataTree, settings: dict[str, Any]) -> Self:
        def arrays(group: str, *names: str) -> list[np.ndarray]:
            return [tree[group][name].to_numpy().copy() for name in names]

        def frozen(fields: dict[str, Any]) -> dict[str, Any]:
            return {name: tuple(part) if isinstance(part, list) else part for name, part in fields.items()}

        plan = Plan(**settings["plan"] | {"goal": Goal(**frozen(settings["plan"]["goal"]))})
        sites, cost, area, record, modes = arrays("state", "point", "cost", "area", "record", "mode")
        fits = Fits(Fit(Kernel(**frozen(settings["kernel"])), settings["noise"], modes), *settings["fits"])
        with one_thread():
            field = Field(sites, Readings(*arrays("readings", "point", "value", "noise")), fits, learns=plan.learns)
        campaign = cls(plan, field, cost, area, record)
        campaign.progress = np.transpose(arrays("progress", *PROGRESS)).tolist()
        return campaign


def _confined(cost: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Costs that allow only the wanted sites, as long as one of them is open."""
    return np.where(wanted, cost, np.inf) if np.isfinite(cost[wanted]).any() else cost
