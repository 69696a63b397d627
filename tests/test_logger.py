"""One messy logger export through each of the four jobs, by the command."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from saltus.__main__ import main
from saltus.jumps import demo

START = pd.Timestamp("2024-03-13")


@pytest.fixture
def answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(table, job, *words):
        """Save as a European logger would, unsorted and with a repeated and an empty row, and run the job on that."""
        rows = pd.concat([table, table[:1]]).sample(frac=1, random_state=0)
        text = rows.to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y %H:%M:%S", lineterminator="\r\n")
        (tmp_path / "log.csv").write_bytes(f"Station 7\r\n# Serial 0042\r\n\r\n{text};;\r\n".encode("utf-8-sig"))
        done = CliRunner().invoke(main, [job, "log.csv", *words, "--json", "--plot", "a.png", "--out", "a.nc"])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run


def dates(days):
    return START + pd.to_timedelta(np.round(days * 86400), unit="s")


def test_jumps(answer):
    t, rng, rod = np.linspace(0, 1, 145), np.random.default_rng(0), demo.rod([0.08, 0.2], [0.5])
    sensors = {f"Temp {x:.1f} m (°C)": 10 + rod(x, t) + rng.normal(0, 0.003, 145) for x in np.linspace(0, 1, 11)}
    words = "--wide", "x", "--time-unit", "d", "--equation", "T_t = c*T_xx", "--unknown", "c(t)"
    found = answer(pd.DataFrame({"Date": dates(t), **sensors}), "jumps", *words)["coefficients"]["c"]
    assert [level["mean"] for level in found["levels"]] == pytest.approx([0.08, 0.2], rel=0.02)
    assert abs(pd.Timestamp(found["jumps"][0]["date"]) - dates(0.5)) < pd.Timedelta("5 min")


def test_regimes(answer):
    flow = np.repeat([10.0, 14.0], 50) + np.random.default_rng(0).normal(0, 0.5, 100)
    found = answer(pd.DataFrame({"Date": dates(np.arange(100)), " Flow (m³/s)": flow}), "regimes", "--series", "flow")
    assert found["changes"] == [50] and pd.Timestamp(*found["change_dates"]) == dates(50) and found["dropped_rows"] > 0


def test_discover(answer):
    t = np.linspace(0, 6, 60)
    level = np.exp(-t / 2) + np.random.default_rng(0).normal(0, 0.003, 60)
    table = pd.DataFrame({"Date": dates(t), "Level (m)": level})
    (found,) = answer(table, "discover", "--time-unit", "d", "--column", "h=level", "--max-order", "1")["equations"]
    assert found["left"] == "h_t" and list(found["right"]) == ["h"]
    assert found["right"]["h"]["mean"] == pytest.approx(-0.5, rel=0.02)


def test_survey(answer):
    x, y = np.random.default_rng(0).random((2, 200))
    sites = pd.DataFrame({"East (km)": x, "North (km)": y})
    sites.rename(columns=str.lower).to_csv("sites.csv", index=False)
    readings = sites[:40].assign(**{"Lead (mg/kg)": 100 * (x + y)[:40]})
    found = answer(readings, "survey", "--candidates", "sites.csv", "--thresholds", "100", "--next", "2")
    assert found["readings"] == 40 and len(found["next"]) == 2
    assert found["areas"][0]["mean"] == pytest.approx(np.mean(x + y < 1), abs=0.02)
