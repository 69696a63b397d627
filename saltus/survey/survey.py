"""Ask where to read, tell what was read, and get the map of the classes between thresholds."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from saltus.equations.errors import InputError
from saltus.inference.gp_field import Field, Fits, spans_of
from saltus.inference.gp_fit import Fit, check_likelihood, guess
from saltus.inference.gp_posterior import Kernel, Readings
from saltus.inference.gp_prior import Prior, prior_of
from saltus.inference.level_sets import class_probabilities
from saltus.inference.site_choice import RULES
from saltus.models.gaussian_process import gaussian_process
from saltus.models.priors import Priors, with_priors
from saltus.reading import Data, Source
from saltus.result import SaltusWarning
from saltus.runtime import running
from saltus.survey import inputs
from saltus.survey.campaign import Campaign, Plan
from saltus.survey.result import SurveyMap, cautions, snapshot

# A point this close to a candidate, as a share of each axis, is that candidate with its coordinates rounded.
SAME_SITE = 1e-5


class Survey(SurveyMap):
    """Map where a quantity lies between thresholds, with as few readings as possible.

    Parameters
    ----------
    candidates : array (n, d), table or path
        The sites to label and to choose from. In a table, every column but "value" is a coordinate.
    thresholds : sequence of float
        The values that part the classes.
    tolerance : float, optional
        How far past a threshold a site may lie and still count as rightly labelled. None is 0.
    noise : float, optional
        The sd of a reading. None learns it, and 0 says that readings are exact, so no site is asked for twice.
    shares : sequence of float
        Thresholds as shares of the unknown maximum, such as 0.5.
    find : {"maximum", "minimum", "extremes"}, optional
        Also find these to within the tolerance.
    rule : {"lookahead", "straddle", "ambiguity", "published"}
        How the next site is chosen. "published" makes labels final, and needs `kernel`.
    kernel : Kernel, optional
        A fixed kernel in place of the learned one. The noise must then be given too.
    cost, area : float, array (n,) or column name
        The price of a reading at each site, and the area that the site stands for (by default an equal share of 1).
    travel : float
        The price of each unit of distance from the last reading.
    coords : sequence of str, optional
        The names of the coordinates.
    priors, model
        Priors by site name, or an edited copy of `saltus.models.gaussian_process`.
    """

    def __init__(
        self,
        candidates: Data | ArrayLike,
        thresholds: ArrayLike = (),
        tolerance: float | None = None,
        noise: float | None = None,
        seed: int = 0,
        *,
        shares: ArrayLike = (),
        find: str | None = None,
        rule: str = "lookahead",
        kernel: Kernel | None = None,
        cost: ArrayLike | str = 1.0,
        area: ArrayLike | str | None = None,
        travel: float = 0.0,
        coords: Sequence[str] | None = None,
        priors: Priors | None = None,
        model: Callable[..., None] | None = None,
    ) -> None:
        sites, names, (prices, areas), self._source = inputs.read_candidates(candidates, coords, [cost, area])
        goal, custom = inputs.read_goal(thresholds, shares, find, tolerance), bool(priors or model)
        if rule not in RULES:
            raise InputError(f"The rule must be one of {', '.join(RULES)}, not {rule!r}.")
        if rule == "published" and (kernel is None or goal.shares):
            raise InputError("The published rule never changes a label, so it needs a given kernel and no shares.")
        noise = None if noise is None else inputs.amount(noise, "noise")
        travel, seed = inputs.amount(travel, "price of travel"), inputs.whole(seed, "seed", 0)
        prices = inputs.amounts(prices, "cost", len(sites), zero=False)
        areas = inputs.amounts(1 / len(sites) if areas is None else areas, "area", len(sites), zero=True)
        if kernel is None:
            prior, levels = _prior(priors, model, len(names)), np.array(goal.thresholds or [0.0])
            fit = guess(prior, levels.mean(), np.ptp(levels) or abs(levels[0]) or 1.0, spans_of(sites))
        elif custom:
            raise InputError("A given kernel is not learned, so it takes no priors or model.")
        else:
            prior, fit = None, Fit(inputs.read_kernel(kernel, len(names)), noise or 0.0, np.zeros((1, 1)))
        field = Field(sites, Readings(sites[:0], np.zeros(0), np.zeros(0)), Fits(fit), learns=kernel is None)
        field.prior = prior
        self._campaign = Campaign(
            Plan(names, goal, rule, noise, travel, seed, kernel is None, custom), field, prices, areas
        )
        self._changed()

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        survey = cls.__new__(cls)
        survey.tree, survey._asked, survey._source = tree, [], Source.of(tree)
        survey._campaign = Campaign.restore(tree, survey.settings)
        return survey

    @cached_property
    def tree(self) -> xr.DataTree:  # type: ignore[override]
        """Every array of the survey as it stands, made when first needed."""
        return snapshot(self._campaign, self._asked, self._source)

    def ask(self, count: int = 1) -> np.ndarray:
        """The next sites to read, shape (count, d), in the order of visiting; fewer if fewer are left.

        Asking changes nothing: the answer stays the same until something is told.
        """
        campaign = self._campaign
        count = min(inputs.whole(count, "number of sites", 1), self.remaining)
        if not count:
            raise InputError("No site is left to read: each one has an exact reading or is excluded.")
        inputs.check_room(len(campaign.cost), campaign.field.count + count)
        self._changed(campaign.choose(count))
        return campaign.field.candidates[self._asked]

    def tell(
        self, points: Data | ArrayLike, values: ArrayLike | str = "value", noise: ArrayLike | str | None = None
    ) -> None:
        """Add readings at any points (n, d), with the sd of their noise if it is not the survey's.

        If `points` is a table or a path, `values` and `noise` may name its columns, and rows that are incomplete or
        repeated are left out and counted. A refused call changes nothing.
        """
        self._tell(points, values, noise, None)

    def exclude(self, points: Data | ArrayLike) -> None:
        """Never ask for these candidates, such as sites that cannot be reached. They are still labelled."""
        for point in self._snap(inputs.read_points(points, self._campaign.plan.names, self._source)):
            self._campaign.cost[self._campaign.field.distances(point) == 0] = np.inf
        self._changed()

    def run(
        self,
        function: Callable[[np.ndarray], ArrayLike],
        budget: int = 1000,
        *,
        batch: int = 1,
        truth: ArrayLike | None = None,
        progress: bool = False,
    ) -> Self:
        """Read `function`, from points (batch, d) to values (batch,), until done or for `budget` more readings.

        `truth`, the true value at each candidate, serves only to record the F1 score after each batch.
        If `function` raises, the survey keeps all the earlier readings.
        """
        campaign, known = self._campaign, None if truth is None else self._truth(truth)
        end, batch = campaign.field.count + inputs.whole(budget, "budget", 0), inputs.whole(batch, "batch", 1)
        with running(budget, progress=progress) as bar:
            bar.set_description("Surveying", refresh=False)
            while not self.done and campaign.field.count < end and self.remaining:
                points = self.ask(min(batch, end - campaign.field.count))
                self._tell(points, function(points.copy()), None, known)
                bar.update(len(points))
        for message in cautions(campaign):
            warnings.warn(message, SaltusWarning, stacklevel=2)
        return self

    def set_priors(self, priors: Priors | None = None, model: Callable[..., None] | None = None) -> None:
        """Use these from the next refit on. A file holds no code, so a survey with its own needs this after loading."""
        campaign = self._campaign
        if not campaign.plan.learns:
            raise InputError("A given kernel is not learned, so it takes no priors or model.")
        campaign.field.prior = _prior(priors, model, len(campaign.plan.names))
        campaign.plan = replace(campaign.plan, custom=bool(priors or model))
        self._changed()

    def f1(self, truth: ArrayLike) -> float:
        """The labels' F1 score against the true value at each candidate, averaged over the true classes."""
        return self._campaign.f1(self._truth(truth))

    @property
    def done(self) -> bool:
        """Whether every label is right, and each extreme found, to within the tolerance, with 95% probability."""
        return self._campaign.done

    @property
    def labels(self) -> np.ndarray:
        """For each candidate, how many thresholds lie below it."""
        return self._campaign.verdict.labels.copy()

    @property
    def undecided(self) -> np.ndarray:
        """For each candidate, whether it stands in the way of stopping."""
        return self._campaign.verdict.undecided.copy()

    @property
    def probabilities(self) -> np.ndarray:
        """The chance of each class at each candidate, shape (n, classes)."""
        return class_probabilities(self._campaign.verdict, self._campaign.belief)

    @property
    def expected_wrong(self) -> float:
        """The expected share of wrong labels, with no allowance for the tolerance."""
        return self._campaign.expected_wrong

    @property
    def thresholds(self) -> np.ndarray:
        """The thresholds in ascending order, with the current estimates of those given as shares."""
        return self._campaign.verdict.thresholds.copy()

    @property
    def kernel(self) -> Kernel:
        return self._campaign.field.fits.fit.kernel

    @property
    def count(self) -> int:
        """The number of readings."""
        return self._campaign.field.count

    @property
    def remaining(self) -> int:
        """The number of candidates that can still be asked for."""
        return int(self._campaign.readable().sum())

    def _tell(self, points: object, values: object, noise: object, truth: np.ndarray | None) -> None:
        plan, field = self._campaign.plan, self._campaign.field
        noise = plan.noise if noise is None else noise
        new, source = inputs.read_readings(points, values, noise, plan.names, self._source)
        inputs.check_room(len(field.candidates), field.count + len(new.values))
        new = new._replace(points=self._snap(new.points))
        inputs.check_exact(field.readings, new)
        if not plan.learns and np.isnan(new.noise).any():
            raise InputError(
                "With a given kernel the noise is not learned. Give it to the survey or with the readings."
            )
        if plan.learns and field.prior is None:
            if plan.custom:
                raise InputError("This survey was saved with its own priors or model. Pass them to set_priors first.")
            self.set_priors()
        if len(new.values):
            self._campaign.add(new, truth)
            self._source = source
            self._changed()

    @cached_property
    def _finder(self) -> KDTree:
        return KDTree(self._campaign.field.unit)

    def _snap(self, points: np.ndarray) -> np.ndarray:
        field = self._campaign.field
        distances, sites = self._finder.query(points / field.spans)
        return np.where(distances[:, None] < SAME_SITE, field.candidates[sites], points)

    def _truth(self, truth: ArrayLike) -> np.ndarray:
        values, count = inputs.finite(truth, "true values").ravel(), len(self._campaign.cost)
        if len(values) != count:
            raise InputError(f"There are {count} candidates but {len(values)} true values.")
        return values

    def _changed(self, asked: Sequence[int] = ()) -> None:
        self._asked = list(asked)
        vars(self).pop("tree", None)


def _prior(priors: Priors | None, model: Callable[..., None] | None, axes: int) -> Prior:
    prior = prior_of(with_priors(model or gaussian_process, priors), axes)
    if model:
        check_likelihood(model, axes)
    return prior
