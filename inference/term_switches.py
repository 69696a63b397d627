"""Where a law may switch: places for the steps that let the search's terms change their coefficients."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from saltus.equations.terms import Vocabulary
from saltus.inference.term_fit import Fit, Key, Slot
from saltus.inference.term_search import Pool

PLACES = 32  # in a scan: about one for each window, and Gauss-Newton does the rest
SIMPLE = 12  # terms in each equation that may begin or end at a switch, beside the fitted ones


def simplest(vocabulary: Vocabulary, ranked: Sequence[Key]) -> list[Key]:
    """The best equations with each small number of terms, where a term counts once however often it switches."""
    best = {len({(number, vocabulary.steady(term)) for number, term in key[1]}): key for key in reversed(ranked)}
    return [best[size] for size in sorted(best) if 0 < size <= 3 * len(ranked[0][0])]


def place_switches(pool: Pool, seeds: Sequence[Slot]) -> tuple[Fit, list[Slot]]:
    """The pool's fit with new switches where its terms most want them, and terms that may change at any switch.

    The best pair of places is offered beside the best single one, since neither end of a spell helps much alone.
    """
    vocabulary, fit = pool.vocabulary, pool.fit
    used = [name for name in vocabulary.switches if name in fit.parameters(vocabulary)]
    spare = [name for name in vocabulary.switches if name not in used]
    own = sorted({(number, vocabulary.steady(term)) for number, term in fit.coefficients})
    steady = [slot for slot in seeds if vocabulary.steady(slot[1]) == slot[1]]
    simple = sorted(steady, key=lambda slot: pool.traits(slot) @ pool.prices.traits)[: SIMPLE * len(fit.lefts)]

    def switched(slots: Sequence[Slot], places: Sequence[int]) -> list[Slot]:
        return [(number, each) for number, term in slots for each in vocabulary.switched(term, places)]

    placed: dict[str, float] = {}
    if spare:
        slots = switched(own or simple, vocabulary.switches[spare[0]][:1])
        grid = np.linspace(*vocabulary.parameters[spare[0]], PLACES + 2)[1:-1]
        scan = _scan(fit, [fit.columns(slots, {**fit.values, spare[0]: place}) for place in grid])
        placed = dict(zip(spare, grid[scan].tolist()))
    places = [place for name in (*used, *placed) for place in vocabulary.switches[name]]
    return replace(fit, values={**fit.values, **placed}), switched(own + simple, places + vocabulary.ramps)


def _scan(fit: Fit, blocks: list[np.ndarray]) -> list[int]:
    """Which one of these blocks of columns, and then which two, would most reduce the residual."""
    columns, frame = np.nan_to_num(np.hstack(blocks), posinf=0, neginf=0), np.linalg.qr(fit.own)[0]
    columns /= np.linalg.norm(columns, axis=0) + 1e-300
    columns -= frame @ (frame.T @ columns)
    gram, cross = columns.T @ columns + 1e-9 * np.eye(columns.shape[1]), fit.residual @ columns
    members, best = np.arange(len(cross)).reshape(len(blocks), -1), []
    for size in (1, 2):
        choices = np.array(list(itertools.combinations(range(len(blocks)), size)))
        own = members[choices].reshape(len(choices), -1)
        steps = np.linalg.solve(gram[own[:, :, None], own[:, None]], cross[own][..., None])[..., 0]
        best += choices[np.argmax((steps * cross[own]).sum(1))].tolist()
    return list(dict.fromkeys(best))
