"""saltus and its peers, in turn, on the same inputs and cores. `make bench` runs it.

usage: side_by_side.py PEERS_PYTHON [rod|wall|inclusion|regimes|nuts|discover|survey]...
"""

import functools
import os
import sys
import tempfile

import numpy as np
import systems
from contest import run

from saltus.inference.level_sets import macro_f1
from saltus.jumps import demo

# Levels, jumps, readings, noise, and the seconds that DeepXDE trains for, since it has no rule to stop.
JUMPS = {
    "rod": ([0.1, 0.25, 0.05], [0.35, 0.7], 4000, 0.0024, 105),
    "wall": ([0.4, 1.2, 0.2], [0.35, 0.7], 4000, 0.003, 105),
    "inclusion": ([0.3, 1.0], [0.22], 6000, 0.003, 150),
}


def row(work, tool, seconds, memory, accuracy, ours=None):
    ratio = f"{seconds / ours:.1f}" if ours else ""
    print(f"| {work} | {tool} | {seconds:.3g} | {memory:.2f} | {accuracy} | {ratio} |", flush=True)


def faster(name, tasks, peers):
    """A peer's quicker run, of one on a single thread and one on all the cores."""
    runs = [run(name, tasks, peers, os.environ | threads) for threads in ({"OMP_NUM_THREADS": "1"}, {})]
    return min(runs, key=lambda own: own.whole)


def jumps(problem, peers):
    levels, places, count, noise, seconds = JUMPS[problem]
    rod = functools.partial(demo.rod, modes={1: 1.0, 3: 0.5})
    field = {"rod": rod, "wall": demo.wall, "inclusion": demo.rings}[problem](levels, places)
    table, probes = demo.measure(field, count, noise).to_numpy(), np.random.default_rng(1).random((4000, 2))
    along = {"rod": probes[:, 1], "wall": probes[:, 0], "inclusion": np.hypot(*(probes - demo.CENTRE).T)}[problem]
    truth = np.take(levels, np.searchsorted(places, along))
    task = {"problem": problem, "points": table[:, :2], "u": table[:, 2], "probes": probes}

    def error(curve):
        return np.linalg.norm(curve - truth) / np.linalg.norm(truth)

    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (run("ours:jumps", [task], env=os.environ | {"XDG_CACHE_HOME": cache}) for _ in range(2))
    (ours,), theirs = warm.answers, run("peers.with_deepxde:jumps", [task | {"seconds": seconds}], peers)
    worst = max(abs(own["mean"] - true) / own["sd"] for own, true in zip(ours["estimates"], sorted(levels) + places))
    history, work = theirs.answers[0]["history"], f"jumps, {problem}"
    least = min(error(curve) for _, curve in history)
    reached = next(moment for moment, curve in history if error(curve) < 1.1 * least) + theirs.whole - history[-1][0]
    row(
        work, "saltus", warm.whole, warm.memory, f"L2 error {error(ours['curve']):.1%}; estimates within {worst:.1f} sd"
    )
    row("", "saltus, empty cache", cold.whole, cold.memory, "The same")
    accuracy = f"L2 error {least:.1%} at best, and within a tenth of that after {reached:.0f} s"
    row("", "DeepXDE", theirs.whole, theirs.memory, accuracy, warm.whole)


def regimes(peers):
    tasks = [{"y": systems.four_states(100_000, seed)} for seed in range(3)]
    ours, theirs = run("ours:regimes", tasks), faster("peers.with_hmmlearn:regimes", tasks[1:], peers)
    found = ours.answers[1:]
    accuracy = f"K = {[own['k'] for own in found]} of 4; ESS {min(own['ess'] for own in found):.0f}"
    row("regimes, 100,000 rows", "saltus", seconds := np.mean(ours.seconds[1:]), ours.memory, accuracy)
    row("", "saltus, first call", ours.seconds[0], ours.memory, "")
    row("", "hmmlearn", np.mean(theirs.seconds), theirs.memory, f"K = {[own['k'] for own in theirs.answers]}", seconds)


def nuts(_):
    tasks = [{"y": systems.four_states(10_000, seed)} for seed in range(2)]
    ours, theirs = run("ours:regimes", tasks), run("peers.with_nuts:regimes", tasks[1:])
    own, other = (400 * each.seconds[-1] / each.answers[-1]["ess"] for each in (ours, theirs))
    row("regimes, 10,000 rows, to an ESS of 400", "saltus", own, ours.memory, f"K = {ours.answers[-1]['k']} of 4")
    row("", "NUTS", other, theirs.memory, "Told K", own)


def discover(peers):
    cases = {"Burgers": systems.burgers(256, 101), "KdV": systems.solitons(), "KS": systems.chaos(512, 251)}
    for order, (name, (clean, truth)) in enumerate(cases.items(), 2):
        fields = [systems.noisy(clean, share, seed) for share in (0.05, 0.2, 0.5) for seed in range(3)]
        tasks, terms = [{key: own[key].values for key in "uxt"} for own in fields], truth["u_t"].keys()
        ours = run("ours:discover", [tasks[-1], *tasks])
        sindy = faster("peers.with_pysindy:discover", tasks, peers)
        epde = faster("peers.with_epde:discover", [tasks[0] | {"order": order}], peers)
        right = [f"Right in {sum(own.keys() == terms for own in each.answers[-9:])} of 9" for each in (ours, sindy)]
        row(f"discover, {name}", "saltus", seconds := np.mean(ours.seconds[1:]), ours.memory, right[0])
        row("", "PySINDy", np.mean(sindy.seconds), sindy.memory, right[1], seconds)
        found = sorted(["u_t", *terms]) in epde.answers[0]
        row("", "EPDE", epde.seconds[0], epde.memory, f"{'Right' if found else 'Wrong'} at 5% noise", seconds)


def survey(peers):
    sites, runs = systems.grid(25, 50), 5
    task = {"sites": sites, "values": systems.waves(sites), "thresholds": systems.THRESHOLDS}
    errors = np.random.default_rng(0).normal(0, systems.NOISE, (runs + 1, 132))
    tasks = [task | {"errors": own, "seed": seed} for seed, own in enumerate(errors)]
    truth, ours = np.searchsorted(systems.THRESHOLDS, task["values"]), None
    for work, tool, result in (
        ("survey, 132 queries", "saltus", run("ours:survey", tasks)),
        ("", "scikit-learn", faster("peers.with_gp:scikit_learn", tasks, peers)),
        ("", "BoTorch", faster("peers.with_gp:botorch", tasks[:3], peers)),
    ):
        score = np.mean([macro_f1(np.array(labels), truth) for labels in result.answers[1:]])
        row(work, tool, seconds := np.mean(result.seconds[1:]), result.memory, f"F1 {score:.3f}", ours)
        ours = ours or seconds


WORK = {name: functools.partial(jumps, name) for name in JUMPS} | {
    work.__name__: work for work in (regimes, nuts, discover, survey)
}

if __name__ == "__main__":
    print("| Work | Tool | Seconds | GB | Accuracy | Against saltus |\n" + "|---" * 6 + "|")
    for name in sys.argv[2:] or WORK:
        WORK[name](sys.argv[1])
