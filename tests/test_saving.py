"""Saved results, and how a result shows the user's own text."""

import hashlib
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from saved.make import HERE, USES
from toy_job import Centre, centre

import saltus
from saltus import InputError

READINGS = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=9, freq="D", tz="+02:00"), "u": range(9)})


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(saltus, "Centre", Centre, raising=False)
    READINGS.to_csv(tmp_path / "log.csv", index=False)
    centre(tmp_path / "log.csv", seed=3).save(tmp_path / "a.nc")
    return tmp_path / "a.nc"


def test_a_file_records_its_input_and_settings(saved):
    loaded, log = saltus.load(saved), saved.with_name("log.csv")
    xr.testing.assert_identical(loaded.tree, centre(log, seed=3).tree)
    assert (loaded.source.file, loaded.source.sha256) == ("log.csv", hashlib.sha256(log.read_bytes()).hexdigest())
    assert loaded.settings["seed"] == 3 and loaded.tree.attrs["saltus_format"] == 1
    loaded.save(saved)
    assert repr(saltus.load(saved)) == repr(loaded)


@pytest.mark.parametrize("kind", USES)
def test_files_of_the_first_format_open_plot_and_answer(kind):
    result, expected = saltus.load(HERE / f"{kind}.nc"), json.loads((HERE / "expected.json").read_text())
    np.testing.assert_allclose(USES[kind](result), expected[kind], rtol=1e-6)
    assert "<table" in result._repr_html_()
    result.plot().draw_without_rendering()


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def interrupted(tree, path, **options):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        centre(READINGS).save(saved)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


def test_files_that_cannot_be_trusted_are_refused(saved):
    whole = saved.read_bytes()
    with h5py.File(saved, "r+") as file:
        place = file["posterior/centre"].id.get_chunk_info(0).byte_offset + 100
        file.attrs["saltus_format"] = 2
    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    for content, cause in (
        (saved.read_bytes(), "newer"),
        (whole[:-1], "cut short"),
        (flipped, "damaged"),
        (b"", "empty"),
    ):
        saved.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            saltus.load(saved)
    with pytest.raises(InputError, match="no file"):
        saltus.load(saved.with_name("other.nc"))


def test_users_text_stays_text(tmp_path):
    awkward = r"<script>$\nope$"
    result = centre(READINGS.rename(columns={"u": f"u ({awkward})"}), title=awkward)
    assert "<script>" not in result._repr_html_() and result._repr_html_().count("&lt;script&gt;") == 3
    figure = result.plot()
    figure.savefig(tmp_path / "a.png", dpi=20)
    assert figure.axes[0].get_ylabel() == f"u ({awkward})"


def test_an_axis_of_dates_has_each_date_at_its_place():
    figure = centre(saltus.read(READINGS, time_unit="h")).plot()
    figure.draw_without_rendering()
    ticks = {
        label.get_text(): place for label, place in zip(figure.axes[0].get_xticklabels(), figure.axes[0].get_xticks())
    }
    assert ticks["05 Mar"] == pytest.approx(96) and figure.axes[0].get_xlabel() == "t (UTC+02:00)"
