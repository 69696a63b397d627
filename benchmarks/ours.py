"""saltus as a contestant, with its defaults."""

import numpy as np

import saltus

PROBLEMS = {
    "rod": ("u_t = c*u_xx", "c(t)", "xt"),
    "wall": ("u_t = (c*u_x)_x", "c(x)", "xt"),
    "inclusion": ("(c*u_x)_x + (c*u_y)_y = -4", "c(x,y)", "xy"),
}


def jumps(problem, points, u, probes):
    equation, unknown, coords = PROBLEMS[problem]
    fit = saltus.find_jumps({**dict(zip(coords, points.T)), "u": u}, equation, unknown, progress=False)
    found = fit.to_dict()["coefficients"]["c"]
    curve = fit.predict(dict(zip(coords, probes.T)), ["c"])["c"].tolist()
    return {"curve": curve, "estimates": found["levels"] + found.get("jumps", [])}


def regimes(y):
    summary = saltus.find_regimes(y, progress=False).to_dict()
    return {"k": summary["k"], "ess": summary["effective_draws"]}


def discover(u, x, t):
    table = {"x": np.tile(x, len(t)), "t": np.repeat(t, len(x)), "u": u.ravel()}
    found = saltus.discover(table, progress=False).to_dict()["equations"]
    return {term: own["mean"] for each in found if each["left"] == "u_t" for term, own in each["right"].items()}


def survey(sites, values, thresholds, errors, seed):
    """`errors` holds the noise of each query."""
    campaign, rows = saltus.Survey(sites, thresholds, seed=seed), {tuple(site): n for n, site in enumerate(sites)}
    for error in errors:
        point = campaign.ask()
        campaign.tell(point, [values[rows[tuple(point[0])]] + error])
    return campaign.labels.tolist()
