"""The `saltus regimes` command."""

from typing import TYPE_CHECKING, Any

import click

import saltus
from saltus.command import job

if TYPE_CHECKING:
    from saltus.regimes.result import RegimeFit


@job
@click.argument("data")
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
def regimes(data: str, **options: Any) -> "RegimeFit":
    """Count the regimes in a series, and find their levels and when they switch."""
    return saltus.find_regimes(data, **options)
