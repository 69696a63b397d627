"""What every command shares: reading options, outputs, exit codes and quick refusals."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import click
import pandas as pd
import pytest
from click.testing import CliRunner
from toy_job import Centre, centre

import saltus
from saltus.__main__ import main
from saltus.command import Output, Table, job
from saltus.files.writing import write_csv

LOG = "Well log\nWell;When;Level (m)\nA;01/03/2024;1,0\nA;03/03/2024;3,0\nA;03/03/2024;3,0\n"
READ = ["--column", "u=level", "--dates", "dmy", "--time-unit", "d"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "commands", dict(main.commands))
    monkeypatch.setattr(saltus, "Centre", Centre, raising=False)
    Path("log.csv").write_text(LOG)

    @job
    @click.argument("data", type=Table())
    @click.option("--map", "map_path", type=Output())
    def toy(data, map_path, seed):
        if map_path:
            write_csv(data, map_path)
        return centre(data, seed=seed)

    return lambda *words: CliRunner().invoke(main, words, catch_exceptions=False)


def test_a_logger_file_gives_dates_units_and_counts(run):
    found = json.loads(run("toy", "log.csv", *READ, "--json", "--out", "a.nc", "--plot", "a.png").stdout)
    assert abs(pd.Timestamp(found["centre"]["date"]) - pd.Timestamp("2024-03-02 12:00")) < pd.Timedelta("20min")
    assert found["units"] == {"u": "m", "t": "days since 2024-03-01 00:00:00"} and found["dropped_rows"] == 1
    assert json.loads(run("show", "a.nc", "--json").stdout) == found
    text = run("show", "a.nc").stdout
    assert found["centre"]["date_low"] in text and "days since 2024-03-01" in text and "1 repeated" in text
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--out", "log.csv"], "overwrite the input"),
        (["--out", "link.csv"], "overwrite the input"),
        (["--map", "./log.csv"], "overwrite the input"),
        (["--out", "no/where.nc"], "no folder no"),
        (["--out", "."], "a folder"),
        (["--out", "a" * 300], "too long"),
        (["--out", "made.csv"], "Two outputs"),
        (["--plot", "a.txt"], "must end in"),
        (["--column", "x"], "give each name once"),
        (["--column", "x=Depth"], "no column 'Depth'"),
        (["--time-unit", "moons"], "time unit must be"),
        (["--workers", "2"], "go with --by"),
        (["--by", "Well", "--out", "log.csv"], "as the folder"),
    ],
)
def test_bad_options_are_refused_before_the_work(run, words, cause):
    Path("link.csv").symlink_to("log.csv")
    result = run("toy", "log.csv", "--map", "made.csv", *READ, *words)
    assert result.exit_code == 2 and cause in result.stderr and not result.stdout
    assert Path("log.csv").read_text() == LOG and not list(Path().glob("made*"))


def test_a_result_that_cannot_be_saved_is_still_printed(run, monkeypatch):
    def full(self, path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Centre, "save", full)
    result = run("toy", "log.csv", *READ, "--json", "--out", "a.nc")
    assert result.exit_code == 1 and "No space left" in result.stderr and json.loads(result.stdout)["centre"]


def test_by_fits_each_label_and_names_the_failures(run):
    Path("log.csv").write_text(LOG + "B;01/03/2024;dry\nC;01/03/2024;1\n")
    words = ["toy", "log.csv", *READ, "--by", "well", "--workers", "1", "--out", "fits", "--map", "m.csv"]
    result = run(*words, "--json", "--plot", "p.png")
    found = json.loads(result.stdout)
    assert result.exit_code == 1 and list(found["fits"]) == ["A", "C"] and "'dry' in line 6" in found["failures"]["B"]
    assert {"fits/A.nc", "fits/C.nc", "m-A.csv", "p-C.png"} <= {str(path) for path in Path().rglob("*")}
    Path("log.csv").write_text(LOG + "C;01/03/2024;1\n")
    assert "2 finished (2 of them earlier), 0 failed" in run(*words).stdout


def test_csv_output_is_inert_in_a_spreadsheet(tmp_path):
    write_csv(pd.DataFrame({"=1+1": [-1.5, 2], "note": ["@SUM(A1)", " -2+3"], "ok": ["a-b", None]}), tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows == [["'=1+1", "note", "ok"], ["-1.5", "'@SUM(A1)", "a-b"], ["2.0", "' -2+3", ""]]


PROBE = """
import json, sys
from click.testing import CliRunner
from saltus.__main__ import main
for words in json.load(sys.stdin):
    result = CliRunner().invoke(main, words)
    print(json.dumps([result.exit_code, result.output, sorted({"jax", "pandas"} & set(sys.modules))]))
"""


def test_faults_that_can_be_seen_without_jax_are_refused_without_it(tmp_path):
    rows = "".join(f"{x},{t},{x * t}\n" for x in range(9) for t in range(9))
    for name, text in {"good": f"x,t,u\n{rows}", "empty": "", "text": f"x,t,u\n{rows}1,1,ERR\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    (tmp_path / "flat.csv").write_text("u\n1\n1\n1\n")
    heat = ["--unknown", "c(t)", "--equation"]
    cases = [
        (["--help"], "Usage"),
        (["jumps", "good.csv", *heat, "u_t = c*u_xx", "--out", "no/a.nc"], "no folder"),
        (["jumps", "good.csv", *heat, "u_t = c*(u_xx"], "check its brackets"),
        (["solve", "--equation", "u_t = __import__('os')"], "no meaning"),
        (["discover", "none.csv"], "no file none.csv"),
        (["regimes", "empty.csv"], "empty"),
        (["jumps", "text.csv", *heat, "u_t = c*u_xx"], "'ERR' in line 83"),
        (["jumps", "good.csv", *heat, "v_t = c*v_xx"], "needs a column 'v'"),
        (["jumps", "good.csv", *heat, "u_t = u_xx"], "'c'"),
        (["discover", "text.csv"], "'ERR' in line 83"),
        (["regimes", "text.csv", "--series", "u"], "'ERR' in line 83"),
        (["regimes", "flat.csv"], "1 throughout"),
        (["survey", "text.csv", "--candidates", "good.csv", "--value", "u", "--thresholds", "1"], "'ERR' in line 83"),
        (["show", "good.csv"], "not a result"),
    ]
    words = json.dumps([words for words, _ in cases])
    done = subprocess.run([sys.executable, "-c", PROBE], input=words, text=True, capture_output=True, cwd=tmp_path)
    codes, outputs, imported = zip(*map(json.loads, done.stdout.splitlines()))
    assert codes == (0, *[2] * (len(cases) - 1)) and imported[5] == [] and imported[-1] == ["pandas"]
    assert [cause for (_, cause), output in zip(cases, outputs) if cause not in output] == []
