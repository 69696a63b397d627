"""Each public function at its usual size and at many times that, each size in a process of its own.

usage: scaling.py [jumps|regimes|field|paths|solve|survey|files]...
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import systems
from contest import run

import saltus
from saltus.jumps import demo


class Watch(dict):
    """The seconds that each call took, by name."""

    def __call__(self, name, function, *args, **options):
        start = time.perf_counter()
        result = function(*args, **options)
        self[name] = time.perf_counter() - start
        return result

    def result(self, fit, folder):
        self("plot", lambda: fit.plot().savefig(folder / "a.png"))
        self("save and load", lambda: (fit.save(folder / "a.nc"), saltus.load(folder / "a.nc")))


def jumps(size, watch, folder):
    data = demo.cooling_rod(size)
    fit = watch("find_jumps", lambda: saltus.find_jumps(data, "u_t = c*u_xx", "c(t)", progress=False))
    watch("predict a tenth", fit.predict, data[: size // 10])
    watch("suggest", fit.suggest, 20)
    watch.result(fit, folder)


def regimes(size, watch, folder):
    y = systems.four_states(size, 0)
    watch.result(watch("find_regimes", lambda: saltus.find_regimes(y, progress=False)), folder)


def field(size, watch, folder):
    data = systems.noisy(systems.burgers(round((2 * size) ** 0.5), round((size / 2) ** 0.5))[0], 0.1, 0)
    fit = watch("discover", lambda: saltus.discover(data, progress=False))
    watch("simulate 5", fit.simulate, 5)
    watch.result(fit, folder)


def paths(size, watch, folder):
    data = systems.noisy(systems.predators(size)[0], 0.1, 0)
    watch("simulate 30", watch("discover", lambda: saltus.discover(data, progress=False)).simulate)


def solve(size, watch, folder):
    points = dict(zip("xt", np.random.default_rng(0).random((2, size))))
    conditions, domain = ["u(t=0) = sin(pi*x)", "u(x=0) = 0", "u(x=1) = 0"], dict.fromkeys("xt", (0, 1))
    watch("solve", lambda: saltus.solve("u_t + u*u_x = 0.05*u_xx", conditions=conditions, domain=domain, at=points))


def survey(size, watch, folder):
    side, rng = round((size / 2) ** 0.5), np.random.default_rng(0)
    campaign = saltus.Survey(systems.grid(side, 2 * side), systems.THRESHOLDS)
    queries = 132 if size < 100_000 else 1000

    def measure(points):
        return systems.waves(points) + rng.normal(0, systems.NOISE, len(points))

    watch(f"{queries} queries", campaign.run, measure, queries)
    watch.result(campaign, folder)


def files(size, watch, folder):
    demo.cooling_rod(size).to_csv(folder / "a.csv", sep=";", decimal=",", index=False)
    watch("read", lambda: saltus.read(folder / "a.csv"))
    watch("saltus --help", subprocess.run, [sys.executable, "-m", "saltus", "--help"], capture_output=True)
    words = ["jumps", folder / "a.csv", "--equation", "v_t = c*v_xx", "--unknown", "c(t)"]
    watch("a missing column", subprocess.run, [sys.executable, "-m", "saltus", *words], capture_output=True)


SIZES = {
    "jumps": (4000, 40_000, 400_000, 1_000_000),
    "regimes": (10_000, 100_000, 1_000_000),
    "field": (8000, 80_000, 800_000),
    "paths": (100, 1000, 10_000),
    "solve": (1000, 10_000, 100_000),
    "survey": (1250, 12_500, 100_000),
    "files": (10_000, 100_000, 1_000_000),
}


def timed(name, size):
    with tempfile.TemporaryDirectory() as folder:
        globals()[name](size, watch := Watch(), Path(folder))
    return watch


if __name__ == "__main__":
    print("| Work | Size | Seconds | GB |\n" + "|---" * 4 + "|")
    for name in sys.argv[1:] or SIZES:
        for size in SIZES[name]:
            done = run("scaling:timed", [{"name": name, "size": size}])
            times = "; ".join(f"{call} {seconds:.1f}" for call, seconds in done.answers[0].items())
            print(f"| {name} | {size:,} | {times} | {done.memory:.1f} |", flush=True)
