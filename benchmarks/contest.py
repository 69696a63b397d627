"""Running a contestant in a process of its own. A contestant is a function from arrays to an answer in JSON."""

import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Run(NamedTuple):
    """The wall time and peak memory in GB of the whole process, and the wall time and answer of each call."""

    whole: float
    memory: float
    seconds: list
    answers: list


def run(name, tasks, python=sys.executable, env=None):
    """Call `name`, as in "module:function", once for each task, which is a dict of its arguments."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.npz") for number in range(len(tasks))]
        for path, task in zip(paths, tasks):
            np.savez(path, **task)
        start = time.perf_counter()
        done = subprocess.run([python, __file__, name, *paths], capture_output=True, text=True, env=env)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
    return Run(time.perf_counter() - start, *json.loads(done.stdout))


def main(name, *paths):
    seconds, answers = [], []
    with contextlib.redirect_stdout(sys.stderr):
        module, function = name.split(":")
        contestant = getattr(import_module(module), function)
        for path in paths:
            task = {key: value if value.ndim else value.item() for key, value in np.load(path).items()}
            start = time.perf_counter()
            answers.append(contestant(**task))
            seconds.append(time.perf_counter() - start)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)
    print(json.dumps([memory, seconds, answers]))


if __name__ == "__main__":
    main(*sys.argv[1:])
