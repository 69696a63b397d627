"""The examples in the README and the manual run, and give what the text says."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from saltus.jumps.demo import JUMPS

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
pytestmark = [
    # The rows at a switch sway a Markov model enough for loo to remark on them.
    pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto"),
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def means(estimates):
    return [each["mean"] for each in estimates]


@pytest.fixture
def run(request, tmp_path, monkeypatch):
    """The names that a page's code leaves. The test's name is the page's."""
    page, names = request.node.name.removeprefix("test_").replace("_", "-"), {}
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    Path("logger.csv").write_text("".join(blocks(page, "csv")))
    exec("\n".join(blocks(page, "python")), names)
    return names


def test_every_page_with_code_is_run_and_every_link_leads_somewhere():
    assert all(f"test_{page.replace('-', '_')}" in globals() for page in PAGES if blocks(page, "python"))
    for page, text in PAGES.items():
        for link in re.findall(r"\]\(([^)#]+)", text):
            assert (ROOT / ("" if page == "README" else "docs") / link).exists(), (page, link)


def test_README(run):
    assert re.sub(r"\d\.\d\d", "", run["fit"].headline()) in re.sub(r"\d\.\d\d", "", PAGES["README"])


def test_jumps(run):
    assert means(run["fit"].to_dict()["coefficients"]["c"]["jumps"]) == pytest.approx(JUMPS, abs=0.003)


def test_regimes(run):
    assert run["fit"].changes == [100, 200]


def test_own_model(run):
    assert run["fit"].k == 2
    assert all(
        abs(own["mean"] - true) < 4 * own["sd"]
        for own, true in zip(run["counts"].to_dict()["levels"], [3, 12], strict=True)
    )
    np.testing.assert_allclose(run["counts"].changes, [40, 80], atol=2)
    assert run["samples"]["dwell"].mean(0).argmax() == 2


def test_discovery(run):
    assert run["fit"].table()["mean"].to_dict() == pytest.approx({"u_t: u": 0.8, "u_t: u**2": -0.16}, rel=0.05)
    assert means(run["switch"].to_dict()["coefficients"]["u_xx"]["jumps"]) == pytest.approx(JUMPS, abs=0.003)


def test_solve(run):
    assert run["values"]["u"].item() == pytest.approx(np.exp(-0.1 * np.pi**2), rel=1e-4)


def test_survey(run):
    x, y = run["sites"].T
    assert run["survey"].f1(np.sin(10 * x) + np.cos(4 * y) - np.cos(3 * x * y)) > 0.93


def test_files(run):
    assert run["rows"].to_numpy()[[0, -1]].tolist() == [[5, 0, 8.4], [40, 0.5, 6.9]]
    assert run["place"]["date"] == "2024-03-01 06:15:00"


def test_many_fits(run):
    rates = [fit.to_dict()["equations"][0]["right"]["u"] for fit in run["fits"].values()]
    assert means(rates) == pytest.approx([-0.5, -0.8], rel=0.05)
