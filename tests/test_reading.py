"""Each messy form of a table must give the clean table's numbers, or an error that names the cause."""

import datetime
import io

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import saltus
from saltus import InputError
from saltus.files import limits
from saltus.reading import Source, numbers, read_table, tidy

X, T = np.array([0.1, 0.25, 0.5]), np.array([0.0, 1.5, 3.0, 300.0])
U = np.array([[1200.5, -3.25, 0.125, 7.0], [14.015, 2.5, -0.001, 15000.75], [8.0, 9.5, 1e-7, 11.25]])
CLEAN = pd.DataFrame({"x": np.repeat(X, 4), "t": np.tile(T, 3), "u": U.ravel()})
TEXT = CLEAN.to_csv(index=False)
HEADER, *LINES = TEXT.splitlines()
BODY = "\n".join(LINES) + "\n"
START = pd.Timestamp("2024-03-01 06:00")
DATES = START + pd.to_timedelta(CLEAN["t"], unit="h")


def taken(data, equation="u_t = c*u_xx", **options):
    table = read_table(saltus.read(data, **options), [equation])
    return tidy(table, ["x", "t"], [equation[0]])


def assert_clean(table):
    np.testing.assert_array_equal(table, CLEAN)


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def continental(text):
    return text.replace(",", ";").replace(".", ",")


FORMS = {
    "plain": TEXT,
    "byte-order mark and Windows line ends": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "tabs": TEXT.replace(",", "\t"),
    "semicolons": TEXT.replace(",", ";"),
    "decimal commas": continental(TEXT),
    "tabs and decimal commas": continental(TEXT).replace(";", "\t"),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands points": continental(TEXT).replace("1200,5", "1.200,5").replace("15000", "15.000"),
    "thousands spaces": continental(TEXT).replace("15000", "15\xa0000"),
    "thousands commas": TEXT.replace("1200.5", '"1,200.5"'),
    "typographic minus": TEXT.replace(",-", ",\N{MINUS SIGN}"),
    "a separator line": "sep=;\n" + continental(TEXT),
    "title": "Rod 7, second run\n\n" + TEXT,
    "title from a spreadsheet": "Rod 7,,\n,,\n" + TEXT + ",,\n,,\n",
    "details": "Logger;TL-4\nSerial;20417\nExported;02.04.2024\nInterval;1,5\n\n" + continental(TEXT),
    "comments": "# rod 7, site A, calibrated\n# gain 2\n" + TEXT.replace("\n0.25,0.0", "\n# moved, once\n0.25,0.0"),
    "header in a comment": "# " + TEXT,
    "numpy.savetxt": "# " + TEXT.replace(",", " "),
    "aligned columns": CLEAN.to_string(index=False, float_format="{:.10g}".format),
    "spaces and capitals": " X , T ,U \n" + BODY.replace(",", ", "),
    "units in the header": "x (m),t [h],u(°C)\n" + BODY,
    "units below the header": "x,t,u\nm,h,°C\n" + BODY,
    "another code page": ("x,t,u (°C)\n" + BODY).encode("cp1252"),
    "groups above the header": "where,when,what\n" + TEXT,
    "a header over two lines": '"x\n(m)",Time,u\n' + BODY,
    "four header lines": '"TOA5","Site","CR1000","7"\n"x","t","u"\n"m","h","Deg C"\n"","","Avg"\n' + BODY,
    "an index column": CLEAN.to_csv(),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators in the body only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "blank and empty rows": TEXT.replace("\n0.25,0.0", "\n\n  \n,,\n0.3,1,\n,1,2\n0.3,2,n/a\n0.25,0.0"),
    "a code for a failed reading": TEXT + "0.3,1,-99999\n",
    "unsorted and repeated rows": "\n".join([HEADER, *LINES[::-1], *LINES[2:5]]),
    "two downloads joined": "\n".join([HEADER, *LINES[:7], HEADER, *LINES[5:]]),
    "a footer": TEXT + "\nEnd of data\n",
    "a total": TEXT + "Total,,16253\n",
    "a rule below the header": "x,t,u\n---,---,---\n" + BODY,
    "units after commas": '"#","x, m","t, h","u, °C (S/N: 7, 8)"\n' + CLEAN.to_csv(header=False),
    "semicolons in a note": CLEAN.assign(note="dry; cold").to_csv(index=False),
    "a note of two lines": CLEAN.assign(note="dry\nand cold").to_csv(index=False),
    "other columns": CLEAN.assign(note="ok, dry", serviced="01/02/2024").to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_messy_text_reads_as_the_clean_file(form, file):
    assert_clean(taken(file(FORMS[form])))


def test_what_was_left_out_is_counted(file):
    source = Source.of(taken(file(FORMS["blank and empty rows"] + LINES[0])))
    assert source.dropped == {"blank": 2, "with empty cells": 4, "repeated": 1}
    assert source.rows - sum(source.dropped.values()) == len(CLEAN)


@pytest.mark.parametrize("form", ["units in the header", "units below the header"])
def test_units_are_kept(form, file):
    assert Source.of(taken(file(FORMS[form]))).units == {"x": "m", "t": "h", "u": "°C"}


def test_columns_are_named(file):
    path = file("Depth (m);Elapsed time;Temp (°C);Temp (°F);x\n" + continental(BODY.replace("\n", ",1,2\n")))
    table = taken(path, columns={"x": "depth", "t": "Elapsed Time", "u": "Temp (°C)"})
    assert_clean(table)
    assert Source.of(table).units == {"x": "m", "u": "°C"}
    with pytest.raises(InputError, match="no column 'Temp'"):
        saltus.read(path, {"u": "Temp"})


def test_a_capital_t_is_not_taken_for_the_time_beside_it(file):
    assert_clean(taken(file("X,Time,T\n" + BODY), "T_t = c*T_xx"))
    assert_clean(taken(CLEAN.rename(columns={"t": "time"}).assign(T=5.0)))
    with pytest.raises(InputError, match="no column 't'"):
        taken(file("x,step,T\n" + BODY), "T_t = c*T_xx")


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%MZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%Y%m%d%H%M",
        "%Y-%m-%d %H:%M+0530",
        "%d/%m/%Y,%H:%M:%S",
    ],
)
def test_dates_count_from_the_first_in_the_stated_unit(style, file):
    header = "x,Date,Time,u" if "," in style else "x,Timestamp,u"
    rows = [f"{x},{date:{style}},{u}" for x, date, u in zip(CLEAN["x"], DATES, CLEAN["u"])]
    table = taken(file("\n".join([header, *rows[::-1]])), time_unit="h")
    assert_clean(table)
    assert Source.of(table).label("t").startswith("t (hours since 2024-03-01 06:00:00")
    assert Source.of(table).dates("t", 300).tz_localize(None) == pd.Timestamp("2024-03-13 18:00")


def test_a_change_of_clocks_leaves_no_jump(file):
    table = read_table(file("t,u\n2024-03-31T01:30+01:00,1\n2024-03-31T03:30+02:00,2\n"))
    assert numbers(table, ["t"])[:, 0].tolist() == [0, 3600]


def test_durations_and_an_origin(file):
    rows = [f"{x},{int(t)}:{int(t % 1 * 60):02}:00,{u}" for x, t, u in CLEAN.to_numpy()]
    assert_clean(taken(file("\n".join([HEADER, *rows])), time_unit="hours"))
    shifted = taken(CLEAN.assign(t=DATES), time_unit="min", time_origin="2024-03-01")
    np.testing.assert_array_equal(shifted["t"], CLEAN["t"] * 60 + 360)


def test_ambiguous_cells_are_refused_until_an_option_settles_them(file):
    path = file("t,u\n01/02/2024,1\n01/03/2024,2\n")
    with pytest.raises(InputError, match=r"'01/02/2024', which could be day first or month first.*--dates"):
        numbers(read_table(path), ["t"])
    for order, days in ("dmy", 29), ("mdy", 1):
        assert numbers(read_table(saltus.read(path, dates=order, time_unit="d")), ["t"])[1, 0] == days
    path = file("t;u\n1;950\n2;1.234\n")
    with pytest.raises(InputError, match=r"1\.234 or 1234.*--decimal"):
        numbers(read_table(path), ["u"])
    assert [saltus.read(path, decimal=mark)["u"][3] for mark in ".,"] == [1.234, 1234]


def test_later_points_are_read_as_the_data_was():
    logged = CLEAN.assign(t=DATES).set_axis(["Depth (m)", "When", "u"], axis=1)
    like = Source.of(taken(logged, columns={"x": "Depth"}, time_unit="h"))
    for later in logged[6:8], CLEAN[6:8], CLEAN.assign(t=DATES.astype(str))[6:8]:
        np.testing.assert_array_equal(numbers(read_table(later, like=like), ["x", "t"]), CLEAN[["x", "t"]][6:8])
    with pytest.raises(InputError, match="is in cm, where the earlier data was in m"):
        numbers(read_table({"x (cm)": [10]}, like=like), ["x"])


@pytest.mark.parametrize(
    ("headers", "unit"),
    [
        ("t,0.1,0.25,0.5", None),
        (",0.1,0.25,0.5", None),
        ("Time,x=0.1,x=0.25,x=0.5", None),
        ("t,T_0.1m,T_0.25m,T_0.5m", "m"),
        ("t,Temp-0.1 m (°C),Temp-0.25 m (°C),Temp-0.5 m (°C)", "m"),
        ("t,Probe 1 (0.1 m),Probe 2 (0.25 m),Probe 3 (0.5 m)", "m"),
    ],
)
@pytest.mark.parametrize("style", [str, continental])
def test_wide_tables(headers, unit, style, file):
    other = {} if headers[0] == "," else {"Battery 12V": 12}
    body = pd.DataFrame(np.column_stack([T, U.T])).assign(**other).to_csv(header=False, index=False)
    table = taken(file(style(f"Rod 7\n{','.join([headers, *other])}\n{body}")), "v_t = c*v_xx", wide="x")
    assert_clean(table)
    assert Source.of(table).units.get("x") == unit


def test_wide_tables_of_two_fields_or_of_numbered_sensors():
    sensors = dict(zip(["T1", "T2", "T3"], U))
    with pytest.raises(InputError, match="seem to number the sensors"):
        saltus.read({"t": T, **sensors}, wide="x")
    assert_clean(taken({"t": T, **sensors}, wide="u(x)", columns=dict(zip(map(str, X), sensors))))
    both = saltus.read({"t": [0], "u -1": [1], "u 2": [2], "v 2": [3], "v 5": [4]}, wide="x")
    np.testing.assert_array_equal(both[["x", "u", "v"]], [[-1, 1, np.nan], [2, 2, 3], [5, np.nan, 4]])
    with pytest.raises(InputError, match="different units"):
        saltus.read({"t": [0], "T 5 cm": [1], "T 1 m": [2]}, wide="x")


def workbook(path, *sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        book.add_worksheet("About").write(0, 0, "Rod 7")
        for name in sheets:
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 1, ["Exported", datetime.datetime(2024, 4, 2)])
            sheet.write_row(2, 1, ["X (m)", "Date", "U"])
            for line, row in enumerate(zip(CLEAN["x"], DATES.dt.to_pydatetime(), CLEAN["u"]), 3):
                sheet.write_row(line, 1, row)
    return path


def test_workbooks(tmp_path):
    assert_clean(taken(workbook(tmp_path / "one.xlsx", "Run"), time_unit="h"))
    path = workbook(tmp_path / "two.xlsx", "Run 1", "Run 2")
    assert_clean(taken(path, time_unit="h", sheet="Run 2"))
    with pytest.raises(InputError, match=r"Run 1, Run 2.*--sheet"):
        saltus.read(path)


def test_arrays_in_each_container(tmp_path):
    grid = xr.DataArray(U, {"x": X, "t": DATES[:4].to_numpy()}, ("x", "t"), "u", {"units": "K"})
    data = grid.to_dataset().assign(bounds=(("x", "side"), np.zeros((3, 2))))
    data.to_netcdf(tmp_path / "four.nc", engine="h5netcdf")
    data.to_netcdf(tmp_path / "three.nc", engine="scipy")
    np.savez(tmp_path / "grid.npz", t=T, x=X, u=U.T)
    np.savez(tmp_path / "columns.npz", **CLEAN)
    scipy.io.savemat(tmp_path / "old.mat", {"x": X, "t": T, "u": U + 1e-12j, "title": "rod"})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as stored:
        stored.update(x=X[None], t=T[:, None], u=U.T)
    mesh = dict(zip("xt", np.meshgrid(X, T, indexing="ij")), u=U)
    for each in grid, data, mesh, CLEAN.set_index(["x", "t"]), *tmp_path.iterdir():
        assert_clean(taken(each, time_unit="h"))
    assert list(saltus.read(tmp_path / "four.nc")) == ["x", "t", "u"]
    assert Source.of(taken(tmp_path / "four.nc")).units == {"u": "K"}


def test_a_square_grid_needs_its_axes_named():
    square = {"x": X, "t": T[:3], "u": U[:, :3].T}
    with pytest.raises(InputError, match="--axes"):
        saltus.read(square)
    np.testing.assert_array_equal(taken(square, axes="t,x"), CLEAN[CLEAN["t"] < 300])


def test_one_column(file):
    for text in "y\n1.5\n\n2\n\n\n", "Level\ny\n1,5\n\n2\n", "1.5\nNaN\n2":
        np.testing.assert_array_equal(saltus.read(file(text)).iloc[:, 0], [1.5, np.nan, 2])
    with pytest.raises(InputError, match="'y' holds '#DIV/0!' in line 2"):
        numbers(read_table(file("y\n#DIV/0!\n1\n2\n")), ["y"])
    np.testing.assert_array_equal(saltus.read(file("a,b\n1,2\n,\n\n3,4\n")), [[1, 2], [np.nan] * 2, [3, 4]])


def test_a_code_among_like_values_is_a_reading(file):
    path = file("y\n-1020\n-999\n-950\n")
    assert saltus.read(path)["y"].count() == 3 and saltus.read(path, missing=-950)["y"].count() == 2


def pickled():
    np.savez(stream := io.BytesIO(), u=np.array([{}]))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "data.csv", "empty"),
        ("\n \n", "data.csv", "empty"),
        (HEADER, "data.csv", "no rows"),
        ("Rod\n" + TEXT.replace("2.5", "ERR"), "data.csv", "'u' holds 'ERR' in line 8 of data.csv"),
        (TEXT.replace("1200.5", "ERR"), "data.csv", "'ERR' in line 2"),
        (continental(TEXT).replace("9,5", "#DIV/0!"), "data.csv", "'#DIV/0!' in line 11"),
        (TEXT.replace("\n0.25,1.5", "\n#VALUE!,1.5"), "data.csv", "'#VALUE!' in line 7"),
        (TEXT.replace("2.5", "inf"), "data.csv", "'inf' in line 7"),
        (TEXT.replace("2.5", "2_5"), "data.csv", "'2_5' in line 7"),
        (TEXT.replace("2.5", "2,5"), "data.csv", "Line 7 has more cells"),
        (TEXT.replace(",2.5", ',"2.5'), "data.csv", "line 7 is never closed"),
        ('x,t,u,note\n0,1,2,"big\n0,2,3,\n0,3,4,6" pipe\n', "data.csv", "line 2 is never closed"),
        ("x,t,u,u\n" + BODY, "data.csv", "more than one column named 'u'"),
        ("x,t,u\n0,2024-02-28,1\n0,2024-02-30,1\n", "data.csv", "'2024-02-30', which is not a date"),
        ("x,t,u\n0,23:50,1\n0,00:10,1\n", "data.csv", "pass midnight"),
        ("x,t,u\n0,2024-03-01 10:00Z,1\n0,2024-03-01 11:00,1\n", "data.csv", "some without"),
        (TEXT.encode("utf-16"), "data.csv", "--encoding"),
        (pickled(), "data.npz", "allow_pickle=False"),
        (pickled()[:60], "data.npz", "damaged"),
        *[(TEXT, f"data.{suffix}", "damaged") for suffix in ("xlsx", "nc", "mat")],
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_files(content, name, cause, file):
    with pytest.raises(InputError, match=cause):
        taken(file(content, name))


def test_sizes_are_refused_before_loading(tmp_path, file, monkeypatch):
    with h5py.File(tmp_path / "vast.nc", "w") as vast:  # 80 GB, none of it written
        for name in "xt":
            vast.create_dataset(name, (100_000,), float).make_scale(name)
        for dim, name in zip(vast.create_dataset("u", (100_000,) * 2, float, chunks=True).dims, "xt"):
            dim.attach_scale(vast[name])
    with pytest.raises(InputError, match="10,000,000,000 rows; the limit is 10,000,000"):
        saltus.read(tmp_path / "vast.nc")
    with pytest.raises(InputError, match="columns; the limit"):
        saltus.read(file("1," * 30_000))
    monkeypatch.setattr(limits, "MOST_BYTES", 100)
    with pytest.raises(InputError, match="bytes; the limit"):
        saltus.read(file(TEXT))


def test_reading_leaves_the_callers_table_alone():
    mine = CLEAN.astype(str).rename(columns={"x": "X (m)"})
    before = mine.copy()
    assert_clean(taken(mine))
    assert mine.equals(before) and not mine.attrs


@given(
    values=st.lists(st.tuples(*[st.floats(-900, 1e12)] * 2), min_size=1, max_size=8),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", ",,"]),
    title=st.sampled_from(["", "Site 4\n", "# a, b; c\n\n"]),
)
def test_a_written_number_is_read_exactly_or_refused(values, marks, title, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(
        title + pd.DataFrame(values, columns=["a", "b"]).to_csv(index=False, sep=marks[0], decimal=marks[1])
    )
    try:
        found = numbers(read_table(path), ["a", "b"])
    except InputError as error:
        assert "--decimal" in str(error)
        found = numbers(saltus.read(path, decimal=marks[1]), ["a", "b"])
    np.testing.assert_array_equal(found, values)


CELLS = ["x", "t", "u", "1", "2.5", "1,234", "-", "#", '"', " ", "m", "(s)", "01/02/24", "2024-03-01", "10:30", "1e999"]


@given(st.lists(st.sampled_from([*CELLS, *",,,;;\t\n\n\n\n"]), max_size=40), st.sampled_from([None, "x"]))
def test_any_text_gives_numbers_or_an_input_error(tmp_path_factory, pieces, wide):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(pieces))
    try:
        table = read_table(saltus.read(path, wide=wide), ["u_t = u_xx"])
        assert not np.isinf(numbers(table, list(table))).any()
    except InputError as error:
        assert len(str(error)) > 15
