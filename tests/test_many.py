"""Many fits, on local processes, on the standard library's executors and on a Dask cluster."""

import multiprocessing
import runpy
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import distributed
import pandas as pd
import pytest
from toy_job import Centre, centre, fragile

import saltus
from saltus import InputError, SaltusWarning, fit_many


@pytest.fixture(autouse=True)
def loadable(monkeypatch):
    monkeypatch.setattr(saltus, "Centre", Centre, raising=False)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def wells(**first_readings):
    rows = [(name, t, u) for name, first in first_readings.items() for t, u in enumerate([first, 1, 1])]
    return pd.DataFrame(rows, columns=["Well", "t", "u"])


# Well c has weights that sum to zero. The others of 7 and 13 kill their workers.
TROUBLED = wells(a=1, b=13, c=-2, d=2, e=7, f=3)


def assert_no_other_was_lost(fits, folder):
    assert list(fits) == ["a", "d", "e", "f"] and list(fits.failures) == ["b", "c"]
    assert "ZeroDivisionError" in fits.failures["c"]
    for name, fit in fits.items():
        alone = centre(TROUBLED[TROUBLED["Well"] == name])
        assert fit.to_dict() == alone.to_dict() == saltus.load(folder / f"{name}.nc").to_dict()


def test_local_processes_lose_nothing_to_a_failure_or_a_death(tmp_path):
    with pytest.warns(SaltusWarning, match="4 finished .* 2 failed"):
        fits = fit_many(fragile, TROUBLED, by="well", out=tmp_path, workers=2, log=tmp_path / "log")
    assert_no_other_was_lost(fits, tmp_path)
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == [-2, 1, 2, 3, 7, 7, 13, 13]
    assert fits.table().loc[("d", "centre"), "mean"] == pytest.approx(0.75, abs=0.02)


def test_fits_outlive_a_broken_pool(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fits = fit_many(fragile, wells(a=7, b=1, c=2), by="Well", executor=pool, workers=1, log=tmp_path / "log")
    assert list(fits) == ["a", "b", "c"]


def test_a_dask_cluster_loses_nothing_either(tmp_path):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0, "temporary-directory": str(tmp_path)}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        options = {"by": "Well", "out": tmp_path, "executor": client, "log": tmp_path / "log"}
        with pytest.warns(SaltusWarning):
            fits = fit_many(fragile, TROUBLED, **options)
        again = fit_many(fragile, wells(a=1, b=4, d=2), **options)
    assert_no_other_was_lost(fits, tmp_path)
    assert "KilledWorker" in fits.failures["b"] and again.reused == ["a", "d"] and "b" in again


def test_a_rerun_fits_only_what_changed(tmp_path, threads):
    def rerun(table, **options):
        (log := tmp_path / "log").write_text("")
        table.to_csv(tmp_path / "wells.csv", index=False)
        fit_many(
            fragile, tmp_path / "wells.csv", by="Well", out=tmp_path / "fits", executor=threads, log=log, **options
        )
        return log.read_text().split()

    assert rerun(wells(a=1, b=2)) == ["1", "2"]
    assert rerun(wells(new=5, a=1, b=3)) == ["5", "3"]
    assert rerun(wells(a=1, b=3)) == []
    assert rerun(wells(a=1, b=3), seed=1) == ["1", "3"]


def test_an_edited_function_is_run_again(tmp_path, threads, monkeypatch):
    def reused(title):
        (tmp_path / "mine.py").write_text(f"from toy_job import centre\ndef job(data): return centre(data, {title!r})")
        job = runpy.run_path(str(tmp_path / "mine.py"))["job"]
        return fit_many(job, {"a": wells(a=1)}, out=tmp_path, executor=threads).reused

    assert [reused("one"), reused("one"), reused("three")] == [[], ["a"], []]


def test_an_interrupted_run_keeps_what_was_finished(tmp_path, threads, monkeypatch):
    def save_then_stop(self, path):
        saltus.result.Result.save(self, path)
        raise KeyboardInterrupt

    options = {"by": "Well", "out": tmp_path, "executor": threads}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Centre, "save", save_then_stop)
        fit_many(centre, wells(a=1, b=2), **options)
    assert len(fit_many(centre, wells(a=1, b=2), **options).reused) == 1


def test_any_label_gets_a_file_of_its_own_in_the_folder(tmp_path, threads):
    labels = ["../up", "a/b", "a_b", "B", "b", "", 1, "1", "Süd"]
    fit_many(centre, dict.fromkeys(labels, wells(a=1)), out=tmp_path / "fits", executor=threads)
    assert len({path.name.lower() for path in tmp_path.glob("fits/*.nc")}) == len(labels)
    assert [path.name for path in tmp_path.iterdir()] == ["fits"]


def test_labels_in_a_file_stay_as_they_are_written(tmp_path, threads):
    wells(**{"1.1": 1, "1.10": 2, "007": 3, "NA": 4}).to_csv(tmp_path / "wells.csv", index=False)
    assert list(fit_many(centre, tmp_path / "wells.csv", by="Well", executor=threads)) == ["1.1", "1.10", "007", "NA"]


def test_bad_input_is_refused_before_any_fit(tmp_path):
    wells(a=1).to_xarray().to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    for data, options, cause in [
        (wells(a=1), {}, "by="),
        (wells(a=1), {"by": "site"}, "no column 'site'"),
        (wells(a=1).assign(Well=["a", None, "a"]), {"by": "Well"}, "1 of the rows have no label"),
        (wells(a=1), {"by": "Well", "titel": ""}, "titel"),
        (wells(a=1), {"by": "Well", "out": tmp_path / "no" / "where"}, "as the folder"),
        ({"a": tmp_path / "a.nc"}, {"out": tmp_path}, "not a result"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit_many(centre, data, **options)
