"""The survey's numerical parts, each against a direct calculation."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist

from saltus.inference import gp_fit
from saltus.inference.gp_field import Belief
from saltus.inference.gp_posterior import Kernel, Posterior, Readings
from saltus.inference.gp_prior import SCALES, prior_of
from saltus.inference.level_sets import Goal, class_probabilities, judge, judge_for_good, macro_f1, tail
from saltus.inference.map_draws import draw_areas, draw_extreme
from saltus.inference.site_choice import Situation, look_ahead, sample_by_size
from saltus.models.gaussian_process import SHAPES, correlation, gaussian_process


def some_readings(count, noise=0.1, axes=2):
    rng = np.random.default_rng(1)
    points = rng.random((count, axes))
    return Readings(points, np.sin(5 * points.sum(axis=1)) + 0.1 * rng.normal(size=count), np.full(count, noise))


def textbook(sites, readings, length):
    """The posterior mean and covariance under a unit squared exponential."""

    def prior(first, second):
        return np.exp(-0.5 * cdist(first, second, "sqeuclidean") / length**2)

    cross = prior(readings.points, sites)
    gain = np.linalg.solve(prior(readings.points, readings.points) + np.diag(readings.noise**2), cross).T
    return gain @ readings.values, prior(sites, sites) - gain @ cross


@pytest.mark.parametrize(("shape", "order"), [("matern12", 0.5), ("matern32", 1.5), ("matern52", 2.5)])
def test_matern_shapes_match_the_bessel_formula(shape, order):
    distance = np.linspace(0.05, 4, 30)
    r = np.sqrt(2 * order) * distance
    expected = 2 ** (1 - order) / special.gamma(order) * r**order * special.kv(order, r)
    np.testing.assert_allclose(correlation(shape, distance**2), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_likelihood_matches_the_kernel_and_its_gradient_matches_differences(shape):
    points, values, _ = some_readings(12)
    points[5] = points[4]
    readings, gaps = Readings(points, values, np.tile([np.nan, 0.2], 6)), gp_fit.axis_gaps(points)
    scales = np.log([0.3, 0.5, 0.2, 0.7, 1.2, 0.6, 0.1, 0.15])
    found = gp_fit.log_likelihood(shape, scales, gaps, readings)

    kernel = Kernel((0.3, 0.5), 1.2, shape, mean_sd=1.0, grain=0.1, effect=0.6, effect_length=(0.2, 0.7))
    covariance = kernel.between(*[points / kernel.length] * 2) + np.diag(np.tile([0.15, 0.2], 6) ** 2)
    assert found.value == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(values))
    slopes = optimize.approx_fprime(scales, lambda at: gp_fit.log_likelihood(shape, at, gaps, readings).value, 1e-6)
    np.testing.assert_allclose(found.gradient, slopes, atol=1e-4)


def test_fit_finds_the_mode_of_the_numpyro_model():
    points, values, noise = some_readings(40, np.nan)
    readings, prior = Readings(points, stats.zscore(values), noise), prior_of(gaussian_process, 2)
    fit = gp_fit.fit(prior, readings, np.ones(2), gp_fit.guess(prior, 0.0, 1.0, np.ones(2)), warm=False)
    shape = SHAPES.index(fit.kernel.shape)

    def loss(logs):
        sites = dict(zip(SCALES, gp_fit.split(jax.numpy.exp(logs))), shape=shape)
        return -log_density(gaussian_process, (points, noise, readings.values), {}, sites)[0] - logs.sum()

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(loss))
        best = optimize.minimize(lambda logs: jax.device_get(both(logs)), np.full(8, -1.0), jac=True)
        assert float(both(prior(fit.modes[shape], shape)[0][1:])[0]) == pytest.approx(best.fun, abs=0.1)
    assert fit.noise == pytest.approx(np.exp(best.x[-1]), rel=0.1)


@pytest.mark.parametrize("at_once", [0, 9, 30])
def test_updates_match_the_textbook_posterior(at_once):
    readings = some_readings(30)._replace(noise=np.linspace(0.05, 0.3, 30))
    sites = np.random.default_rng(2).random((700, 2))
    posterior = Posterior(sites, Kernel(0.3), 0.0, readings.take(slice(at_once)), room=2)
    for reading in zip(*readings.take(slice(at_once, None))):
        posterior.fork(1).add(sites[0], 50.0, 0.1)
        posterior.add(*reading)
    mean, covariance = textbook(sites, readings, 0.3)
    np.testing.assert_allclose(posterior.mean, mean, atol=1e-6)
    np.testing.assert_allclose(posterior.sd**2, covariance.diagonal(), atol=1e-7)
    np.testing.assert_allclose(posterior.covariance(np.arange(5), np.arange(9)), covariance[:5, :9], atol=1e-7)
    mean, covariance = textbook(readings.points[:1], readings.take(slice(1, None)), 0.3)
    miss = (readings.values[0] - mean[0]) / np.sqrt(covariance[0, 0] + 0.05**2)
    assert posterior.held_out()[0][0] == pytest.approx(miss, rel=1e-5)


@pytest.mark.parametrize("freedom", [3, 10, 100])
def test_tail_bounds_students_t_closely(freedom):
    margins = np.linspace(0, 5, 21)
    ratios = tail(margins, freedom) / stats.t.sf(margins, freedom)
    assert 1 - 1e-12 < ratios.min() <= ratios.max() < 1 + 0.6 / freedom


def test_labels_probabilities_and_the_stop():
    belief = Belief(np.array([-1.0, 0.1, 0.5, 1.0, 3.0]), np.array([0.1, 0.1, 0.05, 0.0, 0.1]), np.inf)
    verdict = judge(Goal((0.0, 1.0)), belief)
    assert verdict.labels.tolist() == [0, 1, 1, 1, 2]
    assert verdict.undecided.tolist() == [False, True, False, False, False]
    assert not judge(Goal((0.0, 1.0), tolerance=0.1), belief).undecided.any()
    chances = class_probabilities(verdict, belief)
    np.testing.assert_allclose(chances[1], np.diff(stats.norm.cdf([-np.inf, 0, 1, np.inf], 0.1, 0.1)), atol=1e-12)
    assert chances[3].tolist() == [0, 1, 0]


def test_many_small_risks_add_up():
    few, many = (Belief(np.full(count, 3.1), np.ones(count), np.inf) for count in (10, 1000))
    assert not judge(Goal((0.0,)), few).undecided.any()
    assert judge(Goal((0.0,)), many).undecided.any()


def test_published_labels_are_final_and_intervals_intersect():
    goal, record = Goal((0.0,)), np.array([[-np.inf] * 2, [np.inf] * 2, [-1] * 2])
    verdict, record = judge_for_good(goal, Belief(np.array([1.0, 0.1]), np.array([0.1, 0.1]), np.inf), record)
    assert verdict.undecided.tolist() == [False, True]
    verdict, record = judge_for_good(goal, Belief(np.array([-1.0, -0.1]), np.array([0.1, 0.1]), np.inf), record)
    assert verdict.labels.tolist() == [1, 0]
    np.testing.assert_allclose(record[:2, 1], [-0.2, 0.2])


def test_f1_by_hand():
    assert macro_f1(np.array([0, 0, 2, 2, 1]), np.array([0, 2, 2, 2, 2])) == pytest.approx((2 / 3 + 4 / 6) / 2)


def test_sampling_by_size_is_unbiased():
    rng = np.random.default_rng(0)
    sizes, values = rng.lognormal(sigma=1.5, size=300), rng.random(300)
    samples = [sample_by_size(sizes, 40, rng) for _ in range(2000)]
    assert all(len(set(chosen)) == len(chosen) <= 40 for chosen, _ in samples)
    totals = [weights @ (sizes * values)[chosen] for chosen, weights in samples]
    assert np.mean(totals) == pytest.approx(sizes @ values, rel=0.01)


def test_look_ahead_takes_the_site_that_removes_the_most_variance():
    readings, sites = some_readings(6), np.random.default_rng(3).random((12, 2))
    posterior = Posterior(sites, Kernel(0.3), 0.0, readings, room=1)
    belief = Belief(np.zeros(12), np.ones(12), np.inf)
    left = []
    for site in sites:
        more = Readings(np.vstack([readings.points, site]), np.zeros(7), np.full(7, 0.1))
        left.append(np.sum(textbook(sites, more, 0.3)[1].diagonal() / posterior.variance))
    now = Situation(posterior, belief, judge(Goal((0.0,)), belief), np.ones(12), 0.1)
    assert look_ahead(now, np.random.default_rng(0)) == np.argmin(left)


def test_areas_and_maximum_match_draws_of_the_whole_field():
    rng, readings = np.random.default_rng(4), some_readings(40)
    sites, area = rng.random((1500, 2)), rng.uniform(1, 2, 1500)
    posterior = Posterior(sites, Kernel(0.2), 0.0, readings, room=0)
    belief = Belief(posterior.mean, posterior.sd, np.inf)
    mean, covariance = textbook(sites, readings, 0.2)
    fields = rng.multivariate_normal(mean, covariance + 1e-9 * np.eye(1500), 2000, method="cholesky")
    areas = draw_areas(posterior, belief, judge(Goal((0.3,)), belief), area, rng)
    for ours, theirs in [
        (areas[:, 1], (fields > 0.3) @ area),
        (draw_extreme(posterior, belief, 1, rng), fields.max(1)),
    ]:
        assert ours.mean() == pytest.approx(theirs.mean(), abs=0.15 * theirs.std())
        assert ours.std() == pytest.approx(theirs.std(), rel=0.12)
