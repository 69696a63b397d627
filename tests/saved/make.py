"""Write the saved file of each kind, and what each must go on giving. Run it only when the format's number changes.

The files are thinned to a few draws, to keep them small.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import saltus
from saltus.jumps.demo import cooling_rod

HERE = Path(__file__).parent
START = pd.Timestamp("2024-03-01")
FEW = {"draw": 4, "sample": 8, "point": 8}

# What a user asks of each kind after loading it, as numbers.
USES = {
    "jumps": lambda fit: fit.predict({"x": [0.3, 0.6], "t": ["2024-03-01 03:00", "2024-03-01 12:00"]})[["u", "c"]],
    "regimes": lambda fit: fit.state_probabilities[[0, -1]],
    "discovery": lambda fit: fit.record()[1]["u"][::10],
    "solution": lambda fit: fit.at({"t": [0.25, 1.0]}),
    "survey": lambda survey: survey.ask(2),
}


def results():
    rng, t, sites = np.random.default_rng(0), np.linspace(0, 4, 40), np.linspace(0, 1, 20)
    rod = cooling_rod(300)
    rod["t"] = START + pd.to_timedelta(np.round(rod["t"] * 86400), unit="s")
    yield "jumps", saltus.find_jumps(saltus.read(rod, time_unit="d"), "u_t = c*u_xx", "c(t)")
    level = pd.Series(
        np.repeat([0.0, 3.0], 15) + rng.normal(0, 0.3, 30), pd.date_range(START, periods=30), name="y (m)"
    )
    yield "regimes", saltus.find_regimes(level)
    yield "discovery", saltus.discover({"t": t, "u": np.exp(-t / 2) + rng.normal(0, 0.002, t.size)}, max_order=1)
    yield "solution", saltus.solve("u_t = -u", conditions="u(t=0) = 1", domain={"t": (0, 1)})
    survey = saltus.Survey(sites, [0.5], noise=0.0)
    survey.tell(sites[::3], np.sin(3 * sites[::3]))
    yield "survey", survey


if __name__ == "__main__":
    expected = {}
    for name, result in results():
        tree = result.tree.copy()
        for node in tree.subtree:
            few = {dim: slice(count) for dim, count in FEW.items() if dim in node.dims}
            node.dataset = node.to_dataset(inherit=False).isel(few)
        result = type(result).from_tree(tree)
        result.save(HERE / f"{name}.nc")
        expected[name] = np.asarray(USES[name](result)).tolist()
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
