"""Moves over the structure of piecewise coefficients.

Each edits one unknown, then redraws all levels and drift terms from their conditional Gaussian, so that a birth or a
death is judged with everything else adjusted to it. The model's own density accepts or refuses the result.

- split: part of a segment takes another level, new or old. That gives birth to one jump, or to two around a pulse.
- repaint: a whole segment takes another level. That ties or unties levels, or kills the jumps at its ends.
  In two dimensions it is a region that does so.
- widen, sharpen: one jump becomes two around it, with another level between them, or two become one. A repaint would
  leave the surviving jump many sd from its place, so without these a chain sticks on such a stair.
- shift: a jump moves.
- drift: the polynomial gains or loses its last term.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import norm

from saltus.inference.target import Point, Target, Values, metropolis
from saltus.models.evidence import DRIFT_TERMS, JUMPS, LEVELS, Curve, Evidence, Unknown

BINS = 256  # of the tables in a guide
SPLIT, REPAINT, WIDEN, SHARPEN, SHIFT, DRIFT, NOISE, WALK = range(8)
SHARES = (0.16, 0.16, 0.06, 0.06, 0.35, 0.06, 0.09, 0.06)  # moves that undo each other must have equal shares
NARROWEST = 1e-3  # stretch that a split or a widening makes, as a share of the axis


class Guide(NamedTuple):
    """What makes proposals likely to succeed. None of it changes the posterior.

    For each unknown, `births` is the probability of each of BINS equal bins, `strides` the posterior sd of a jump
    there in unit coordinates, `anchors` the place of the nearest fitted jump, and `centre` and `spread` a Gaussian
    stand-in for the prior on its effects and drift. `walk` has the prior's width for each continuous site.
    """

    births: Mapping[str, Any]
    strides: Mapping[str, Any]
    anchors: Mapping[str, Any]
    centre: Mapping[str, Any]
    spread: Mapping[str, Any]
    walk: Mapping[str, Any]


@dataclass(frozen=True)
class JumpMoves:
    """For `models.piecewise`, given the names of the unknowns that vary. One sweep is one move."""

    varying: tuple[str, ...]

    @property
    def counts(self) -> Mapping[str, str]:
        plates = {"level_slot": "count", "jump_slot": "jumps", "drift_slot": "degree"}
        return {f"{name}.{plate}": f"{name}.{site}" for name in self.varying for plate, site in plates.items()}

    def __call__(self, key: Array, point: Point, target: Target) -> Point:
        evidence: Evidence = target.args[0]
        guide, old = evidence.guide, point.z
        keys = jax.random.split(key, 3)
        dice = jax.random.uniform(keys[0], (8,))
        white = jax.random.normal(keys[1], (1 + sum(map(len, guide.centre.values())),))
        kind = jnp.sum(dice[0] > jnp.cumsum(jnp.array(SHARES[:-1])))

        new, log_ratio = dict(old), jnp.zeros(())
        for index, name in enumerate(self.varying):
            own = jnp.where(_pick(dice[1], len(self.varying)) == index, kind, -1)
            unknown, count = evidence.unknowns[name], old[f"{name}.count"]
            curve = curve_of(old, name, unknown)
            if unknown.coords == 2:
                edited, ratio = _relabel(curve, count, own, dice[2:])
            else:
                tables = guide.births[name], guide.strides[name], guide.anchors[name]
                edited, ratio = _edit(curve, count, own, dice[2:], white[0], unknown, tables)
            new.update({f"{name}.{site}": value for site, value in edited.items()})
            log_ratio += ratio
        for index, (name, field) in enumerate(evidence.fields.items()):
            chosen = (kind == NOISE) & (_pick(dice[1], len(evidence.fields)) == index)
            step = chosen * white[0] * jnp.sqrt(3 * evidence.inflation / field.count)
            new[f"{name}.noise"] *= jnp.exp(step)
            log_ratio += step
        redrawn, ratio = _redraw(old, new, white[1:], evidence)

        # A plain random walk reaches the sites that a user added, and priors that are nothing like a Gaussian.
        flat, unravel = ravel_pytree({site: old[site] for site in guide.walk})
        step = ravel_pytree(dict(guide.walk))[0] * white[0] * 10 ** (-4 * dice[2] ** 2)
        walked = {site: old[site] for site in old if site.endswith(".drift")}
        walked |= unravel(flat + step * (jnp.arange(len(flat)) == _pick(dice[1], len(flat))))

        proposed = target.point(
            redrawn | {site: jnp.where(kind == WALK, walked[site], redrawn[site]) for site in walked}
        )
        return metropolis(keys[2], point, proposed, jnp.where(kind == WALK, 0.0, log_ratio + ratio))


def curve_of(z: Mapping[str, Any], name: str, unknown: Unknown) -> Curve:
    if unknown.coords == 0:
        return Curve.constant(z[f"{name}.level"])
    if unknown.coords == 2:
        return unknown.regions(z[f"{name}.level"], z[f"{name}.after"])
    return Curve(*(z[f"{name}.{site}"] for site in Curve._fields))


def _pick(die: Array, count: Any) -> Array:
    return (die * count).astype(int)


def _renumbered(labels: Array, length: Array, count: Array) -> tuple[Array, Array, Array]:
    """Number the levels of the first `length` + 1 labels as they first appear, where there were `count` before.

    Returns the labels, their count, and the part of log q(back) - log q(forth) that comes from the choice of a level,
    old or new. A state stands for all (K - 1)! numberings of its later levels.
    """
    slots = jnp.arange(len(labels))
    labels = jnp.where(slots <= length, labels, labels[0])
    debut = jnp.argmax(labels == labels[:, None], axis=1)
    seen = jnp.cumsum(debut == slots)
    ratio = jnp.log((count + 1) / (seen[-1] + 1)) + jax.lax.lgamma(1.0 * seen[-1]) - jax.lax.lgamma(1.0 * count)
    return seen[debut] - 1, seen[-1], jnp.where(seen[-1] <= LEVELS, ratio, -jnp.inf)


def _relabel(curve: Curve, count: Array, kind: Array, dice: Array) -> tuple[Values, Array]:
    """One region takes another level, which gives birth to a level, kills one, or neither."""
    chosen = ((kind == SPLIT) | (kind == REPAINT)) & (jnp.arange(JUMPS + 1) == _pick(dice[0], curve.jumps + 1))
    labels, count, ratio = _renumbered(
        jnp.where(chosen, _pick(dice[1], count + 1), jnp.r_[0, curve.after]), curve.jumps, count
    )
    return {"count": count, "after": labels[1:]}, ratio


def _edit(
    curve: Curve, count: Array, kind: Array, dice: Array, normal: Array, unknown: Unknown, tables: tuple[Array, ...]
) -> tuple[Values, Array]:
    """The structure along an axis after a move of this kind, and log q(back) - log q(forth)."""
    (births, strides, anchors), jumps, slots = tables, curve.jumps, jnp.arange(JUMPS + 1)
    starts = jnp.where(slots <= jumps, jnp.r_[0.0, unknown.unit(curve.place)], 1.0)
    ends, labels = jnp.r_[starts[1:], 1.0], jnp.r_[0, curve.after]

    def at(table: Array, unit: Array) -> Array:
        return table[jnp.clip(_pick(unit, BINS), 0, BINS - 1)]

    def log_width(width: Array) -> Array:
        return jnp.where(width > NARROWEST, -jnp.log(width * -jnp.log(NARROWEST)), -jnp.inf)

    def log_split(first: Array, last: Array, is_pulse: Array) -> Array:
        """The density with which a split proposes one cut at `first`, or a pulse from there to `last`."""
        return jnp.log(at(births, first) * BINS / 3) + jnp.where(is_pulse, log_width(last - first), 0.0)

    # Split and repaint give one stretch, within one segment, a level that is old or new.
    cut = (jnp.sum(dice[0] > jnp.cumsum(births)[:-1]) + dice[1]) / BINS
    side, label = _pick(dice[2], 3), _pick(dice[3], count + 1)
    splits = kind == SPLIT
    segment = jnp.where(splits, jnp.sum(starts < cut) - 1, _pick(dice[0], jumps + 1))
    first = jnp.where(splits & (side != 0), cut, starts[segment])
    last = jnp.where(splits & (side != 1), cut + (side == 2) * NARROWEST ** dice[4], ends[segment])

    # So do widen and sharpen, once they have moved the end of that segment. The stair runs from `left` to `right`.
    widens, sharpens = kind == WIDEN, kind == SHARPEN
    stairs, stair = widens | sharpens, _pick(dice[0], jumps - sharpens) + sharpens
    left = jnp.where(widens, ends[stair] - dice[1] * NARROWEST ** dice[4], starts[stair])
    right = jnp.where(widens, left + NARROWEST ** dice[4], ends[stair])
    stride = at(strides, anchor := at(anchors, (left + right) / 2))
    single = jnp.where(widens, ends[stair], anchor + stride * normal)
    fits = (stair < jumps) & (starts[stair] <= left) & (left < single) & (single < right) & (right < ends[stair + 1])
    widening = norm.logpdf(single, anchor, stride) - log_width(right - left) + jnp.log(right - left)
    segment, label = jnp.where(stairs, stair, segment), jnp.where(sharpens, labels[stair - 1], label)
    first, last = jnp.where(stairs, left, first), jnp.where(widens, right, jnp.where(sharpens, single, last))
    moved = jnp.where(stairs & (slots == stair + 1), last, starts)

    wide = jnp.arange(JUMPS + 3)
    source = jnp.where(wide <= segment, wide, jnp.maximum(wide - 2, segment))
    edges = jnp.r_[jnp.where(wide == segment + 1, first, jnp.where(wide == segment + 2, last, moved[source])), 1.0]
    painted = jnp.where(wide == segment + 1, label, labels[source])

    # Drop empty stretches and those that repeat the one before.
    full = jnp.diff(edges) > 0
    before = jnp.max(jnp.where(full & (wide < wide[:, None]), wide, -1), axis=1)
    kept = full & ((before < 0) | (painted != painted[before]))
    order = jnp.argmax(kept & (jnp.cumsum(kept) - 1 == slots[:, None]), axis=1)
    new_jumps, new_starts = kept.sum() - 1, edges[order]
    new_labels, new_count, labelling = _renumbered(painted[order], new_jumps, count)

    born = new_jumps - jumps
    left_dies = (segment > 0) & (labels[segment - 1] == label)
    back = jnp.where(
        born < 0, log_split(jnp.where(left_dies, first, last), last, born == -2), -jnp.log(new_jumps + 1.0)
    )
    forth = jnp.where(splits, log_split(cut, last, side == 2), -jnp.log(jumps + 1.0))
    possible = ~splits | ((born == 1 + (side == 2)) & (last <= ends[segment]))
    possible = jnp.where(stairs, fits & (born == jnp.where(widens, 1, -1)), possible)
    # A sharpening chooses no level.
    stepping = jnp.where(widens, widening + jnp.log(new_count + 1.0), -widening - jnp.log(count + 1.0))
    painting = jnp.where(stairs, stepping, back - forth) + labelling
    painting = jnp.where(possible & (new_jumps <= JUMPS), painting, -jnp.inf)
    painting += born * jnp.log(unknown.high - unknown.low)

    # Most shifts are as long as the jump's sd, and a few reach across the axis.
    jump, reach = _pick(dice[0], jumps), dice[1] ** 4
    here = starts[jump + 1]
    stride = (2.5 * at(strides, here)) ** (1 - reach) * 0.2**reach
    there = here + stride * normal
    stretch = stride / ((2.5 * at(strides, there)) ** (1 - reach) * 0.2**reach)
    shifting = jnp.log(stretch) + 0.5 * normal**2 * (1 - stretch**2)

    degree = curve.degree + (kind == DRIFT) * jnp.where(dice[0] < 0.5, 1, -1)
    paints, shifts = splits | (kind == REPAINT) | stairs, (kind == SHIFT) & (jumps > 0)
    unit = jnp.where(paints, new_starts[1:], there)
    edited = {
        "count": jnp.where(paints, new_count, count),
        "jumps": jnp.where(paints, new_jumps, jumps),
        "after": jnp.where(paints, new_labels[1:], curve.after),
        "place": jnp.where(
            paints | (shifts & (slots[:-1] == jump)), unknown.low + unit * (unknown.high - unknown.low), curve.place
        ),
        "degree": jnp.where((degree < 0) | (degree > DRIFT_TERMS), curve.degree, degree),
    }
    return edited, jnp.where(paints, painting, jnp.where(shifts, shifting, 0.0))


def _redraw(old: Values, new: Values, white: Array, evidence: Evidence) -> tuple[Values, Array]:
    """`new` with fresh levels and drift terms, and log q(back) - log q(forth) in the sites' own units."""
    guide, unknowns = evidence.guide, evidence.unknowns
    centre, spread = (jnp.concatenate([table[name] for name in unknowns]) for table in (guide.centre, guide.spread))

    def gaussian(z: Values) -> tuple[Array, Array, Array]:
        """The live slots, a factor L of the precision, and L' times the mean."""
        design = jnp.concatenate([unknown.design(curve_of(z, name, unknown)) for name, unknown in unknowns.items()])
        live = [
            jnp.r_[jnp.arange(LEVELS) < z[f"{name}.count"], jnp.arange(DRIFT_TERMS) < z.get(f"{name}.degree", 0)]
            if unknown.coords
            else jnp.ones(1, bool)
            for name, unknown in unknowns.items()
        ]
        precision = evidence.precision({name: z[f"{name}.noise"] for name in evidence.fields})
        factor = jnp.linalg.cholesky(
            precision * jnp.sum(design * design[:, None], axis=-1) + jnp.diag(spread**-2), symmetrize_input=False
        )
        pull = precision * design @ evidence.target + centre / spread**2
        return jnp.concatenate(live), factor, solve_triangular(factor, pull, lower=True)

    def log_slope(z: Values) -> tuple[Array, Array]:
        """The effects and drift terms, and the log derivative of each one's site by it."""
        values, slopes = [], []
        for name, unknown in unknowns.items():
            curve = curve_of(z, name, unknown)
            effect = unknown.effect(curve.level)
            values += [effect, curve.drift]
            slopes += [unknown.scale * jnp.where(unknown.power > 0, 1.0, effect**-2), jnp.ones_like(curve.drift)]
        return jnp.concatenate(values), jnp.log(jnp.abs(jnp.concatenate(slopes)))

    live, factor, mean = map(jnp.stack, zip(gaussian(old), gaussian(new)))
    drawn, new = solve_triangular(factor[1], mean[1] + white, lower=True, trans=1), dict(new)
    for name, unknown in unknowns.items():
        level, drift, drawn = jnp.split(drawn, (LEVELS, LEVELS + DRIFT_TERMS) if unknown.coords else (1, 1))
        new[f"{name}.level"] = unknown.level(level).reshape(old[f"{name}.level"].shape)
        if unknown.coords == 1:
            new[f"{name}.drift"] = drift
    values, slopes = log_slope(old)
    whites = jnp.stack([values @ factor[0] - mean[0], white])
    log_q = jnp.log(jnp.diagonal(factor, axis1=1, axis2=2)) - 0.5 * (whites**2 + jnp.log(2 * jnp.pi))
    log_q = jnp.sum(jnp.where(live, log_q - jnp.stack([slopes, log_slope(new)[1]]), 0.0), axis=1)
    return new, log_q[0] - log_q[1]
