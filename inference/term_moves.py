"""Birth-death moves over an equation's terms. Each proposes new terms and then all the shares, from their Gaussian."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from saltus.inference.target import Point, Target, Values, metropolis
from saltus.models.equation_terms import Evidence, inflation, nearest_anchor

BIRTH, DEATH, SWAP, JUMP, REDRAW, WALK = range(6)
CHANCES = (0.25, 0.25, 0.15, 0.15, 0.15, 0.05)
RIDGE = 1e-3  # keeps the proposal proper where the data do not fix a share


@dataclass(frozen=True)
class TermMoves:
    """A birth or death of one term, a swap, a jump between anchors, or new shares for the same terms."""

    @property
    def counts(self) -> Mapping[str, str]:
        return {"slot": "count"}

    def __call__(self, key: Array, point: Point, target: Target) -> Point:
        (evidence,), (pick, draw, accept) = target.args, jax.random.split(key, 3)
        count, slots = point.z["count"], jnp.arange(len(point.z["term"]))
        chance, normal = jax.random.uniform(pick, (len(slots) + 3,)), jax.random.normal(draw, slots.shape)
        kind = jnp.searchsorted(jnp.cumsum(jnp.array(CHANCES[:-1])), chance[-1])
        # The live slots are exchangeable, so a shuffle changes nothing, and makes the last one a random one.
        order = jnp.argsort(chance[:-3] + (slots >= count))
        old = {**point.z, "term": point.z["term"][order], "share": point.z["share"][order]}

        hints = evidence.hints / evidence.hints.sum()
        newcomer = jnp.minimum(jnp.searchsorted(jnp.cumsum(hints), chance[-2]), len(hints) - 1)
        born, leaves = (kind == BIRTH) | (kind == SWAP), (kind == DEATH) | (kind == SWAP)
        new = {**old, "count": count + born - leaves}
        new["term"] = jnp.where(born & (slots == new["count"] - 1), newcomer, old["term"])
        log_ratio = jnp.where(leaves, jnp.log(hints[old["term"][count - 1]]), 0) - jnp.where(
            born, jnp.log(hints[newcomer]), 0
        )
        possible = ~(leaves & (count == 0)) & (new["count"] <= len(slots))

        # A jump goes from one anchor's own terms to another's, and stands for every order of them.
        anchor = (chance[-3] * (evidence.form >= 0).sum()).astype(int)
        members = evidence.members[anchor]
        landing = {"form": evidence.form[anchor], "count": members.sum(), "term": jnp.argsort(-members)[: len(slots)]}
        new |= {
            name: jnp.where(kind == JUMP, value, new[name]).astype(old[name].dtype) for name, value in landing.items()
        }
        at_anchor = ((evidence.members == _uses(old, evidence)).all(1) & (evidence.form == old["form"])).any()
        possible &= (kind != JUMP) | at_anchor
        log_ratio += jnp.where(kind == JUMP, gammaln(new["count"] + 1.0) - gammaln(count + 1.0), 0)

        (old_mean, old_root), (mean, root) = _gaussian(old, evidence), _gaussian(new, evidence)
        normal = jnp.where(slots < new["count"], normal, 0.0)
        step, walks = solve_triangular(root.T, normal), kind == WALK
        new["share"] = jnp.where(walks, old["share"] + step * 10 ** (0.5 - 3 * chance[-2]), mean + step)
        back = jnp.where(slots < count, old["share"] - old_mean, 0.0) @ old_root
        log_ratio += jnp.where(walks, 0, _log_normal(back, old_root, count) - _log_normal(normal, root, new["count"]))
        return metropolis(
            accept, Point(old, point.log_density), target.point(new), jnp.where(possible, log_ratio, -jnp.inf)
        )


def _uses(z: Values, evidence: Evidence) -> Array:
    return jnp.zeros(len(evidence.hints)).at[z["term"]].add(jnp.arange(len(z["term"])) < z["count"])


def _gaussian(z: Values, evidence: Evidence) -> tuple[Array, Array]:
    """The mean of the shares, and the Cholesky factor of their precision. Dead slots have a unit one."""
    anchor, term = nearest_anchor(evidence, z["form"], _uses(z, evidence)), z["term"]
    alive = jnp.arange(len(term)) < z["count"]
    gram = jnp.where(alive & alive[:, None], evidence.gram[anchor, term[:, None], term], 0.0)
    root = jnp.linalg.cholesky(gram + jnp.diag(jnp.where(alive, RIDGE + 1e-14 * gram.diagonal(), 1.0)))
    white = solve_triangular(root, jnp.where(alive, evidence.cross[anchor, term], 0.0), lower=True)
    scale = inflation(evidence.total[anchor] - white @ white, evidence.noise, jnp)
    return solve_triangular(root.T, white), root / jnp.where(alive, jnp.sqrt(scale), 1.0)


def _log_normal(white: Array, root: Array, count: Array) -> Array:
    return jnp.log(root.diagonal()).sum() - (white @ white + count * jnp.log(2 * jnp.pi)) / 2
