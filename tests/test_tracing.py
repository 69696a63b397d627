"""Stage 2 and stage 3 read their models in different threads."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpyro

from saltus.models.tracing import sites_of


def slow(name):
    for number in range(5):
        numpyro.deterministic(f"{name}{number}", 0.0)
        time.sleep(0.01)


def test_models_in_two_threads_keep_their_own_sites():
    with ThreadPoolExecutor(2) as pool:
        traces = list(pool.map(sites_of, [slow] * 2, "ab"))
    assert [list(trace) for trace in traces] == [[f"{name}{number}" for number in range(5)] for name in "ab"]
