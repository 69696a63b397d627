"""The distributions hold the whole package. `make installs` goes on to install and run them on each Python."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("saltus", "equations", "inference", "models", "pinn")


def test_a_wheel_built_from_the_sdist_holds_every_module_and_nothing_else(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    modules = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.py")}
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == {"saltus/py.typed", *(name if name.startswith("saltus/") else f"saltus/{name}" for name in modules)}
