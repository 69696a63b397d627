"""The JAX parts on the default device. To compare, run it again with JAX_PLATFORMS=cpu."""

import time

import jax
import numpy as np
import systems

import saltus
from saltus.jumps import demo
from saltus.jumps.preparing import prepare
from saltus.pinn.training import train
from saltus.runtime import running

ROD = demo.cooling_rod(), "u_t = c*u_xx", "c(t)"
DISC = demo.measure(demo.rings([0.3, 1.0], [0.22]), coords="xy"), "(c*u_x)_x + (c*u_y)_y = -4", "c(x,y)"
STUDIES = [prepare(*problem)[0] for problem in (ROD, DISC)]


def pinn(study):
    with running(0, progress=False):
        return f"misfit {train(study, np.random.default_rng(0)).costs[-1, 0]:.3g}"


WORK = {
    "PINN, rod": lambda: pinn(STUDIES[0]),
    "PINN, inclusion": lambda: pinn(STUDIES[1]),
    "find_regimes, 1,000 rows": lambda: f"K = {saltus.find_regimes(systems.four_states(1000, 0), progress=False).k}",
    "find_jumps, rod": lambda: saltus.find_jumps(*ROD, progress=False).headline(),
}

print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
for name, work in WORK.items():
    for call in "first", "second":
        start, answer = time.perf_counter(), work()
        print(f"{name}, {call} call: {time.perf_counter() - start:.2f} s; {answer}", flush=True)
