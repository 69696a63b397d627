"""A survey at one moment: its arrays, its summary, and what to beware of."""

import warnings
from dataclasses import asdict
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from saltus.inference.level_sets import class_probabilities
from saltus.inference.map_draws import draw_areas, draw_extreme
from saltus.reading import Source
from saltus.result import Result, SaltusWarning, estimate
from saltus.survey.campaign import OPENING, Campaign, one_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Under the model, a survey of 10,000 readings has one that misses by this many sd once in 200 times.
OUTLYING = 5.0


class SurveyMap(Result):
    """How a survey is shown."""

    def headline(self) -> str:
        summary, plan = self.to_dict(), self.settings["plan"]
        sites, tolerance = self.tree["map"].sizes["site"], plan["goal"]["tolerance"]
        state = "Done" if summary["done"] else "Not done"
        lines = [
            f"{state} after {summary['readings']:,} readings: {summary['undecided']:,} of {sites:,} sites "
            f"in ({', '.join(plan['names'])}) are undecided at tolerance {tolerance:g}."
        ]
        if not (summary["done"] or summary["undecided"]):
            lines.append("A few more readings must confirm the map.")
        if summary["thresholds"]:
            lines.append(f"About {summary['expected_wrong']:.1%} of the labels are expected to be wrong.")
        for name in plan["goal"]["extremes"]:
            place = ", ".join(f"{axis} = {value:.9g}" for axis, value in summary[name]["site"].items())
            lines.append(f"The best site for the {name} is {place}.")
        return "\n".join(lines)

    def table(self) -> pd.DataFrame:
        summary = self.to_dict()
        rows = {f"area {name}": area for name, area in zip(class_names(summary["thresholds"]), summary["areas"])}
        rows |= {name: summary[name]["value"] for name in ("minimum", "maximum") if name in summary}
        return pd.DataFrame.from_dict(rows, orient="index")

    def to_text(self) -> str:
        sites = pd.DataFrame(self.to_dict()["next"], dtype=object)
        listing = "" if sites.empty else f"\n\nRead next:\n{sites.map(repr).to_string(index=False)}"
        return super().to_text() + listing

    def to_frame(self) -> pd.DataFrame:
        """One row for each candidate: its coordinates, label, mean, sd, ambiguity and the chance of each class."""
        found = self.tree["map"]
        columns = {name: found[name].to_numpy() for name in ("label", "undecided", "mean", "sd", "ambiguity")}
        columns |= {f"p{label}": chances for label, chances in enumerate(found["probability"].to_numpy().T)}
        sites = pd.DataFrame(self.tree["state"]["point"].to_numpy(), columns=self.settings["plan"]["names"])
        return pd.concat([sites, pd.DataFrame(columns)], axis=1)

    def plot(self) -> Figure:
        """The class map, the ambiguity and the progress."""
        from saltus.survey.plots import overview

        return overview(self)


def class_names(thresholds: list[float]) -> list[str]:
    """A name for each class, with enough digits to tell the thresholds apart; none without thresholds."""
    digits = next(
        (digits for digits in range(6, 17) if len({f"{t:.{digits}g}" for t in thresholds}) == len(thresholds)), 17
    )
    texts = [f"{threshold:.{digits}g}" for threshold in thresholds]
    between = [f"{low} to {high}" for low, high in pairwise(texts)]
    return [f"up to {texts[0]}", *between, f"above {texts[-1]}"] if texts else []


def snapshot(campaign: Campaign, asked: list[int], source: Source) -> xr.DataTree:
    """The tree of a survey as it stands, with `asked` as the next sites."""
    plan, field, belief, verdict = campaign.plan, campaign.field, campaign.belief, campaign.verdict
    rng, (groups, settings) = np.random.default_rng(plan.seed), campaign.store()

    def site(index: int) -> dict[str, float]:
        return dict(zip(plan.names, field.candidates[index].tolist()))

    with one_thread():
        areas = draw_areas(field.posterior, belief, verdict, campaign.area, rng)
        draws: dict[str, Any] = {"area": (("chain", "draw", "label"), areas[None])}
        summary: dict[str, Any] = {
            "next": [site(index) for index in asked],
            "done": campaign.done,
            "readings": field.count,
            "undecided": int(verdict.undecided.sum()),
            "expected_wrong": campaign.expected_wrong,
            "thresholds": verdict.thresholds.tolist(),
            "areas": [_estimate(area) for area in areas.T],
            "kernel": asdict(field.fits.fit.kernel),
            "noise": field.fits.fit.noise if np.isnan(field.readings.noise).any() else plan.noise,
            "warnings": cautions(campaign),
        }
        for name, sign in (("minimum", -1), ("maximum", 1)):
            if name in plan.goal.extremes or (sign > 0 and plan.goal.shares):
                values = draw_extreme(field.posterior, belief, sign, rng)
                draws[name] = (("chain", "draw"), values[None])
                summary[name] = {"site": site(int(np.argmax(sign * belief.mean))), "value": _estimate(values)}
    columns = {"mean": belief.mean, "sd": belief.sd, "label": verdict.labels}
    columns |= {"ambiguity": verdict.ambiguity, "undecided": verdict.undecided}
    groups["map"] = xr.Dataset({name: ("site", column.copy()) for name, column in columns.items()})
    groups["map"]["probability"] = (("site", "class"), class_probabilities(verdict, belief))
    groups["posterior"] = xr.Dataset(draws, coords={"chain": [0], "draw": np.arange(len(areas))})
    # Looking at a survey or saving it is not an event, so its warnings are listed here and not raised.
    with warnings.catch_warnings(action="ignore", category=SaltusWarning):
        tree = SurveyMap.build(groups, summary=summary, settings=settings, data=source).tree
    tree.attrs["kind"] = "Survey"
    return tree


def _estimate(draws: np.ndarray) -> dict[str, float]:
    """With an sd of exactly 0 for a quantity that is known, where rounding would leave a trace."""
    return estimate(draws if np.ptp(draws) else draws[:1])


def cautions(campaign: Campaign) -> list[str]:
    """The reasons not to take the map at face value."""
    plan, field, notes = campaign.plan, campaign.field, []
    if not campaign.belief.sd.any():
        return []
    if plan.learns and field.count < OPENING * len(plan.names):
        return [f"With {field.count} readings the map is mostly a guess. The next sites are spread out evenly."]
    if not field.informed and not field.fits.failed:
        notes.append("All the readings are equal, so the map is a guess. The next sites are spread out evenly.")
    elif campaign.unseen.size and field.count:
        notes.append(
            f"Nothing has been found to cross {', '.join(f'{threshold:g}' for threshold in campaign.unseen)}. "
            f"A patch could hide between the readings, up to {field.nearest.max():.0%} of the map's width from any."
        )
    if campaign.checking_noise:
        notes.append(
            "The labels look settled, but the noise is barely measured. Read some sites again, or give the noise."
        )
    if field.fits.tried > field.fits.fitted:
        notes.append(f"The kernel could not be refitted, so it rests on the first {field.fits.fitted} readings only.")
    if plan.goal.shares and campaign.belief.mean.max() <= 0:
        notes.append("The maximum is not above zero, so its shares lie above every site. Give fixed thresholds.")
    if not field.count:
        return notes
    places = field.readings.points / field.spans
    if astray := int(((places < field.unit.min(axis=0) - 1) | (places > field.unit.max(axis=0) + 1)).any(axis=1).sum()):
        notes.append(
            f"{astray} of the readings lie far outside the candidates. Check the coordinates' order and units."
        )
    misses = np.abs(field.posterior.held_out()[0])
    if misses.max() > OUTLYING:
        worst = int(misses.argmax())
        notes.append(
            f"Reading {worst + 1} ({field.readings.values[worst]:g}) is {misses[worst]:.0f} sd from what the others "
            "predict. Check it; if it is right, the field has sharp features and some labels are less sure than stated."
        )
    return notes
