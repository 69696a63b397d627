"""What .ci/installs runs in each new environment, in a folder that holds a user's own models.py."""

import importlib
import pkgutil
import platform
import sys
from pathlib import Path

import arviz
import numpy as np

import models
import saltus
from saltus.jumps.demo import JUMPS, LEVELS, cooling_rod

assert models.OWNER == "the user" and Path(saltus.__file__).is_relative_to(sys.prefix)
for module in pkgutil.walk_packages(saltus.__path__, "saltus."):
    importlib.import_module(module.name)

cooling_rod().to_csv("rod.csv", index=False)
saltus.find_jumps("rod.csv", equation="u_t = c*u_xx", unknown="c(t)", progress=False).save("rod.nc")
fit = saltus.load("rod.nc")
found = fit.to_dict()["coefficients"]["c"]
np.testing.assert_allclose([level["mean"] for level in found["levels"]], sorted(LEVELS), rtol=0.05)
np.testing.assert_allclose([jump["mean"] for jump in found["jumps"]], JUMPS, atol=0.01)
assert len(arviz.summary(fit.to_arviz(), var_names="u_noise")) == 1
print(f"Python {platform.python_version()}, ArviZ {arviz.__version__}: {fit.headline()}")
