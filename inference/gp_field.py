"""What is known of a surveyed field: the readings, the kernel learned from them, and how far to trust it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from saltus.inference import gp_fit
from saltus.inference.gp_fit import Fit
from saltus.inference.gp_posterior import Posterior, Readings
from saltus.inference.gp_prior import Prior

# The kernel is learned again when the readings have grown by this factor and this number, to spread the cost.
GROWTH, FEWEST_NEW = 1.2, 4
# A site's sd is rescaled by the misses of about this many readings near it, and two notional ones of 1 sd.
NEIGHBOURS, NOTIONAL = 6, 2.0
# A learned kernel makes the errors Student's t. Past the readings that it takes for each axis, every further one
# adds this many degrees of freedom. With normal errors, a stop on noisy waves broke its tolerance 3 times in 20.
TAKEN, FREEDOM = 15, 0.27


class Belief(NamedTuple):
    """The mean and sd of the field at each candidate, and the degrees of freedom of the errors."""

    mean: np.ndarray
    sd: np.ndarray
    freedom: float


class Fits(NamedTuple):
    """The current fit; the number of readings behind it and behind the last attempt; and the attempts that failed."""

    fit: Fit
    fitted: int = 0
    tried: int = 0
    failed: int = 0


class Field:
    """A posterior on the candidates that refits its kernel as readings come.

    The state is a function of `readings` and `fits` alone, so a field rebuilt from them goes on identically.
    With `learns` false the kernel stays as given. Otherwise `prior` must be set before readings are added.
    `noise_freedom` is how many readings' worth of evidence there was for the learned noise at the last fit.
    """

    def __init__(self, candidates: np.ndarray, readings: Readings, fits: Fits, *, learns: bool) -> None:
        self.candidates, self.readings, self.fits, self.learns = candidates, readings, fits, learns
        self.prior: Prior | None = None
        self.spans = spans_of(candidates)
        self.unit = candidates / self.spans
        self.exact = np.full(len(candidates), np.nan)
        self.nearest = np.full(len(candidates), np.inf)
        self._mark(readings)
        self._rebuild(fits.fit, fits.fitted)
        self._catch_up()

    @property
    def count(self) -> int:
        return len(self.readings.values)

    @property
    def informed(self) -> bool:
        """Whether the kernel is given or learned, and not a mere guess."""
        return not self.learns or (self.fits.fitted > 1 and np.ptp(self.readings.values[: self.fits.fitted]) > 0)

    def add(self, new: Readings) -> None:
        self.readings = Readings(*(np.concatenate(pair) for pair in zip(self.readings, new)))
        self._mark(new)
        if not self.informed or self.count >= self.fits.tried + FEWEST_NEW:
            self.refit(GROWTH)
        self._catch_up()

    def refit(self, growth: float) -> bool:
        """Learn the kernel if the readings have grown by this factor. After a failure the last kernel stays."""
        if self.count < growth * self.fits.tried:
            return False
        try:
            self._rebuild(fit := self._learn(), self.count)
            self.fits = Fits(fit, self.count, self.count, self.fits.failed)
        except np.linalg.LinAlgError, ArithmeticError:
            self.fits = self.fits._replace(tried=self.count, failed=self.fits.failed + 1)
        return True

    def belief(self, posterior: Posterior | None = None) -> Belief:
        """What is believed now, or under a fork of the posterior."""
        posterior, unread = posterior or self.posterior, np.isnan(self.exact)
        sd = posterior.sd * np.sqrt(self.misses / self.witnesses) * unread
        freedom = 3 + FREEDOM * max(self.count - TAKEN * len(self.spans), 0) if self.learns else np.inf
        return Belief(np.where(unread, posterior.mean, self.exact), sd, freedom)

    def distances(self, point: np.ndarray) -> np.ndarray:
        """From `point` to each candidate, with each axis in units of its span."""
        return cdist(point[None] / self.spans, self.unit)[0]

    def _learn(self) -> Fit:
        if self.prior is None:
            return self.fits.fit
        values = self.readings.values
        if np.ptp(values) > 0:
            return gp_fit.fit(
                self.prior, self.readings, self.spans, self.fits.fit, warm=self.count < 2 * self.fits.fitted
            )
        last = self.fits.fit.kernel
        return gp_fit.guess(self.prior, float(values[0]), max(abs(values[0] - last.mean), last.mean_sd), self.spans)

    def _mark(self, new: Readings) -> None:
        for point, value, noise in zip(*new):
            distances = self.distances(point)
            np.minimum(self.nearest, distances, out=self.nearest)
            if noise == 0:
                self.exact[distances == 0] = value

    def _rebuild(self, fit: Fit, count: int) -> None:
        readings, room = self.readings.take(slice(count)), int((GROWTH - 1) * count) + 8
        self.posterior = posterior = Posterior(self.candidates, fit.kernel, fit.noise, readings, room)
        self.misses, self.witnesses = np.full((2, len(self.candidates)), NOTIONAL)
        self.reach = self.noise_freedom = 0.0
        if self.learns and count > NEIGHBOURS:
            # Real maps are rougher in some parts than in others, which one kernel cannot say.
            some = posterior.sites[:: 1 + len(posterior.sites) // 200]
            self.reach = np.median(np.sort(cdist(some, posterior.points, "sqeuclidean"))[:, NEIGHBOURS - 1])
            miss, variance = posterior.held_out()
            self._witness(posterior.points, miss, variance, readings.noise)
            self.noise_freedom = float(np.sum(posterior.scatter(np.nan) / variance[np.isnan(readings.noise)]))

    def _catch_up(self) -> None:
        for point, value, noise in zip(*self.readings.take(slice(self.posterior.count, None))):
            miss, variance = self.posterior.add(point, value, noise)
            self._witness(self.posterior.points[-1:], np.array([miss]), np.array([variance]), noise)

    def _witness(self, points: np.ndarray, miss: np.ndarray, variance: np.ndarray, noise: np.ndarray) -> None:
        if not self.reach:
            return
        # A miss says little about the field where most of its variance is the reading's own noise.
        weight = (1 - self.posterior.scatter(noise) / variance) ** 2
        for block in self.posterior.blocks() if len(points) > 1 else [slice(None)]:
            squared = cdist(points, self.posterior.sites[block], "sqeuclidean")
            closeness = np.exp(-np.minimum(squared / self.reach, 50.0))
            self.misses[block] += (weight * miss**2) @ closeness
            self.witnesses[block] += weight @ closeness


def spans_of(candidates: np.ndarray) -> np.ndarray:
    """The extent of the candidates along each axis, or 1 where they have none."""
    spans = np.ptp(candidates, axis=0)
    return np.where(spans > 0, spans, 1.0)
