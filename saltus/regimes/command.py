"""The `saltus regimes` command."""

from typing import TYPE_CHECKING, Any

import click

import saltus
from saltus.command import Table, job

if TYPE_CHECKING:
    from saltus.regimes.result import RegimeFit


@job
@click.argument("data", type=Table())
@click.option("--series", multiple=True, metavar="COLUMN", help="The column to read. Repeat it for several.")
@click.option(
    "--model",
    type=click.Choice(["markov", "mixture"]),
    default="markov",
    help="Regimes that persist (the default), or rows in no order.",
)
@click.option("--max-k", type=click.IntRange(1), help="The most regimes allowed: 10, or 30 for a mixture.")
@click.option("--k", type=click.IntRange(1), help="Describe this many regimes, in place of the most probable number.")
@click.option("--draws", type=click.IntRange(1), help="Draws for each chain. By default, until the answer settles.")
def regimes(data: Any, **options: Any) -> RegimeFit:
    """Count the regimes in a series, and find their levels and when they switch."""
    from saltus.regimes.series import read_series

    read_series(data, options["series"], ordered=options["model"] != "mixture")  # a fault is named before JAX loads
    return saltus.find_regimes(data, **options)
