"""Running the chains for a series: from low and high counts, and for as long as the answer needs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm import tqdm

from saltus.inference.chains import last_values, run_chains
from saltus.models.scale import Scale
from saltus.regimes.draws import Draws
from saltus.regimes.problem import Problem
from saltus.regimes.starts import first_values, pilot
from saltus.regimes.states import log_likelihoods
from saltus.regimes.trends import rescaled

# Draws for each call of the compiled sampler.
BLOCK = 25
WARM_UP = 150
# A longer series warms up on excerpts of this length for this many sweeps, and then on the whole for a block or two.
PILOT_ROWS, PILOT = 4096, 100
# Chains in one mode differ in log likelihood by less than this.
HOPELESS = 30.0


def sample(
    problem: Problem,
    rng: np.random.Generator,
    bar: tqdm,
    *,
    draws: int | None,
    k: int | None,
    coarsen: bool,
    rescue: bool,
) -> tuple[Problem, Draws]:
    """Warm up, and then take `draws` for each chain, or by default enough to settle the count and the levels.

    With `coarsen`, a series that turns out to trend or wander starts again on another scale. The problem returned is
    the one that the draws belong to. With `rescue`, which needs vague priors, a chain that the warm-up leaves far
    behind goes on from the best one's state.
    """
    blank, rows = problem.layout.blank, len(problem.y)
    markov = blank["weight"].ndim == 2
    state = [blank | values for values in first_values(problem.scale.clip(problem.y), blank, len(blank["weight"]), rng)]

    def advance(args: tuple[np.ndarray, Scale], blocks: int) -> list[dict[str, np.ndarray]]:
        nonlocal state
        taken = []
        for _ in range(blocks):
            taken.append(run_chains(problem.kernel, args, state, rng, draws=BLOCK, thin=1, effort=1))
            state = last_values(taken[-1])
            bar.update(0)
        return taken

    args = problem.args()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(log_likelihoods, problem, state[:1])  # compiles the smoother while the sampler compiles
        if long := rows > PILOT_ROWS:
            advance(problem.args(pilot(problem.y, PILOT_ROWS)), PILOT // BLOCK)
        warm = advance(args, 2 if "sums" in blank else 1 if long else WARM_UP // BLOCK)[-1]
    if coarsen and (again := rescaled(problem, Draws(warm, markov=markov))):
        return sample(again, rng, bar, draws=draws, k=k, coarsen=True, rescue=rescue)
    if rescue:
        counts = Draws(warm, markov=markov).count[:, -1]
        sources = leaders(log_likelihoods(problem, state), counts, problem.y.shape)
        if (sources != np.arange(len(state))).any():
            state = [state[source] for source in sources]
            advance(args, 1)
    bar.update()

    most = -(-(draws or _affordable(rows, markov)) // BLOCK)
    blocks = advance(args, most if draws else min(5, most))
    while True:
        joined = {name: np.concatenate([block[name] for block in blocks], 1) for name in blocks[0]}
        found = Draws(joined, markov=markov, k=k)
        if len(blocks) >= most or found.settled:
            return problem, found
        blocks += advance(args, min(len(blocks) // 4, most - len(blocks)))


def leaders(log_likelihood: np.ndarray, counts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each chain, the chain to go on from: itself, unless it is stuck where the posterior has no mass.

    Such a chain would lend its count a quarter of the probability. The best chain pays for each regime that it has
    more, at twice the rate of the Bayesian information criterion for a level and a spread in each column and two odds.
    """
    score = log_likelihood - counts * (2 * shape[1] + 2) * np.log(shape[0])
    best = score.argmax()
    behind = np.minimum(score[best] - score, log_likelihood[best] - log_likelihood)
    return np.where(behind > HOPELESS, best, np.arange(len(score)))


def _affordable(rows: int, markov: bool) -> int:
    """The most draws that a chain takes unasked. A count, unlike a time, keeps the result the same on any machine.

    A mixture gets more, because its sweeps are cheaper and its overlapping components keep K in doubt. On the
    longest series, 200 draws a chain put the error of a level's mean under a tenth of its sd, or else bring a warning.
    """
    fewest = np.clip(3e7 / rows, 200, 300)
    return int(np.clip(6e5 / (rows + 300) if markov else 2.5e6 / (rows + 60), fewest, 15_000))
