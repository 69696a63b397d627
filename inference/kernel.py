"""The birth-death kernel. It holds no prior and no likelihood: its moves read both from the model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array
from numpyro.infer.mcmc import MCMCKernel

from saltus.inference.target import Point, Target, Values


class Moves(Protocol):
    """The moves for one family of models. Hashable, so that equal kernels share a compilation.

    Sites that a start leaves out are drawn from their priors, unless the moves have a `start(given, target)`
    that returns the first point.
    """

    @property
    def counts(self) -> Mapping[str, str]:
        """For each plate whose slots are born and die, the site that counts the live ones."""

    def __call__(self, key: Array, point: Point, target: Target) -> Point:
        """One sweep, which leaves the target invariant."""


class State(NamedTuple):
    z: Values
    log_density: Array
    rng_key: Array


class BirthDeath(MCMCKernel):
    """A NumPyro kernel for models with an unknown number of components, padded to a fixed number of slots."""

    def __init__(self, model: Callable[..., None], moves: Moves) -> None:
        self.model, self.moves = model, moves

    @property
    def sample_field(self) -> str:
        return "z"

    def target(self, model_args: tuple[Any, ...], model_kwargs: Mapping[str, Any] | None) -> Target:
        return Target(self.model, model_args, model_kwargs or {}, self.moves.counts)

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Values | None, model_args: Any, model_kwargs: Any
    ) -> State:
        target = self.target(model_args, model_kwargs)
        rng_key, key = jax.random.split(rng_key)
        given, start = init_params or {}, getattr(self.moves, "start", None)
        point: Point = start(given, target) if start else target.point(target.complete(given, key))
        return State(*point, rng_key)

    def sample(self, state: State, model_args: Any, model_kwargs: Any) -> State:
        rng_key, key = jax.random.split(state.rng_key)
        point = self.moves(key, Point(state.z, state.log_density), self.target(model_args, model_kwargs))
        return State(*point, rng_key)
