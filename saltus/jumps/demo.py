"""Generated readings to try the main job on."""

import numpy as np
import pandas as pd

LEVELS, JUMPS = (0.08, 0.2, 0.04), (0.3, 0.65)


def cooling_rod(readings: int = 3000, noise: float = 0.003, seed: int = 0) -> pd.DataFrame:
    """Noisy readings of the exact solution of u_t = c*u_xx, where c(t) runs through LEVELS with JUMPS between them."""
    rng = np.random.default_rng(seed)
    x, t = rng.random((2, readings))
    ends = np.array([0, *JUMPS, 1])
    exposure = np.interp(t, ends, np.append(0, np.cumsum(np.diff(ends) * LEVELS)))
    u = sum(size * np.sin(n * np.pi * x) * np.exp(-((n * np.pi) ** 2) * exposure) for n, size in ((1, 1.0), (2, 0.6)))
    return pd.DataFrame({"x": x, "t": t, "u": u + noise * rng.normal(size=readings)})
