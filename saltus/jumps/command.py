"""`saltus jumps` and `saltus demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import saltus
from saltus.command import Output, Range, Table, job
from saltus.files.writing import write_csv

if TYPE_CHECKING:
    from saltus.jumps.result import JumpFit


@job
@click.argument("data", type=Table())
@click.option("--equation", multiple=True, required=True, help="Such as 'u_t = c*u_xx'; one for each field.")
@click.option("--unknown", multiple=True, required=True, help="Such as 'c(t)' or 'k(x,y)', or 'c' for a constant.")
@click.option("--condition", "conditions", multiple=True, help="Such as 'u(x=0) = 0'. None is needed.")
@click.option("--periodic", multiple=True, type=Range(), help="The ends of a periodic coordinate.")
@click.option("--hidden", multiple=True, help="A field that was not measured.")
@click.option("--refine/--no-refine", default=True, help="Go on from the PINN and the mixture to the posterior.")
@click.option("--map", "map_path", type=Output(), help="Write each coefficient at every row of the data, as CSV.")
def jumps(data: Any, periodic: Any, map_path: Path | None, refine: bool, seed: int, **problem: Any) -> JumpFit:
    """Find where an equation's coefficients jump, and to what."""
    from saltus.jumps.preparing import prepare

    prepare(data, periodic=dict(periodic), **problem)  # a fault is named before JAX loads
    fit = saltus.find_jumps(data, periodic=dict(periodic), refine=refine, seed=seed, **problem)
    if map_path:
        write_csv(fit.predict(data, fit.settings["unknowns"]), map_path)
    return fit


@job
def demo(seed: int) -> JumpFit:
    """Run the main job on generated readings of a cooling rod."""
    from saltus.jumps.demo import JUMPS, LEVELS, cooling_rod

    click.echo(f"Readings of u_t = c*u_xx, where c is {LEVELS} with jumps at t = {JUMPS}.", err=True)
    return saltus.find_jumps(cooling_rod(seed=seed), "u_t = c*u_xx", "c(t)", seed=seed)
