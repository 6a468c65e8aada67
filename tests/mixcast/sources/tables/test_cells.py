import bz2
import gzip
import lzma
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from mixcast.errors import InputError
from mixcast.sources.tables import is_table, read_cells, read_frame, read_tables, to_numbers

TIMES = pd.date_range("2024-01-31", periods=3, freq="h", name="time")
WIDE = pd.DataFrame({"Tromsø": [1.5, 2.5, np.nan], "007": [1234.5, -5.0, 6.0]}, TIMES)
LONG = WIDE.rename_axis(columns="zone").stack().rename("value").reset_index()
CSV = WIDE.to_csv(lineterminator="\n")


def assert_is_wide(frame):
    frame = frame.value.to_pandas() if isinstance(frame, xr.Dataset) else frame
    assert list(frame.columns) == list(WIDE.columns)
    assert list(frame.index) == list(TIMES)
    np.testing.assert_array_equal(frame, WIDE)


SAVED = {
    "byte-order mark": "\ufeff" + CSV,
    "windows line ends": CSV.replace("\n", "\r\n"),
    "old mac line ends": CSV.replace("\n", "\r"),
    "titles": "Prices, hourly\nExported,2024-02-01\n\n" + CSV,
    "a block of details": "lat,lon,height,zone\n52.5,13.4,38,GMT\n\n" + CSV,
    "padded titles": "Prices,,\n,,\n" + CSV,
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "units": CSV.replace("\n", "\n,MW,MW\n", 1),
    "groups": ",North,North\n" + CSV,
    "blank rows": CSV.replace("\n", "\n\n  \n,,\n"),
    "total and note": CSV + "Total,4,1235.5\nSource: the operator\n",
    "two exports joined": CSV + CSV,
    "trailing separator": CSV.replace("\n", ",\n"),
    "spaces": CSV.replace(",", " , "),
    "tabs": CSV.replace(",", "\t"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "thousands points": CSV.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": CSV.replace("1234", "1\N{NO-BREAK SPACE}234"),
    "thousands commas": CSV.replace("1234.5", '"$1,234.5"'),
    "accountants' minus": CSV.replace("-5.0", "(5.0)"),
    "trailing minus": CSV.replace("-5.0", "5.0-"),
    "typographic minus": CSV.replace("-5.0", "\N{MINUS SIGN}5.0"),
    **{
        f"missing as {mark}": CSV.replace(",,", f",{mark},") for mark in ("n/e", "-", "#N/A", "inf")
    },
    "row numbers": WIDE.reset_index().to_csv(),
    "long": LONG.to_csv(index=False),
    "long, by output": LONG.sort_values("zone", ascending=False).to_csv(index=False),
    "long, columns reversed": LONG.iloc[:, ::-1].to_csv(index=False),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, way):
    assert_is_wide(read([SAVED[way]]))


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_whole_and_cut_short(tmp_path, suffix, compress):
    path = tmp_path / f"a.CSV.{suffix}"
    path.write_bytes(compress(CSV.encode()))
    assert is_table(path)
    assert_is_wide(read_tables(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_tables(path)


def test_a_zip_of_daily_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "month.zip", "w") as archive:
        archive.writestr("2.csv", WIDE[1:].iloc[:, ::-1].to_csv())
        archive.writestr("1.csv", WIDE[:1].to_csv())
        archive.writestr("__MACOSX/._1.csv", "\0")
    assert_is_wide(read_tables(tmp_path / "month.zip"))


@pytest.mark.parametrize("frame", [WIDE, LONG.set_index("time")], ids=["wide", "long"])
@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_parquet_and_excel(tmp_path, frame, suffix):
    path = tmp_path / f"a.{suffix}"
    frame.to_parquet(path) if suffix == "parquet" else frame.to_excel(path, startrow=2)
    assert_is_wide(read_tables(path))


def test_a_workbook_of_several_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        (WIDE * 2).to_excel(book, sheet_name="Day ahead")
        WIDE.to_excel(book, sheet_name="Actual")
    with pytest.raises(InputError, match="--sheet 'Day ahead' or --sheet Actual"):
        read_tables(tmp_path / "a.xlsx")
    assert_is_wide(read_tables(tmp_path / "a.xlsx", sheet="Actual"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_never_guessed(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(CSV, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_tables(tmp_path / "a.csv")
    assert_is_wide(read_tables(tmp_path / "a.csv", encoding=encoding))


@pytest.mark.parametrize(
    "frame",
    [
        WIDE,
        WIDE.reset_index(),
        WIDE.tz_localize("UTC").tz_convert("Asia/Kolkata"),
        WIDE.to_period(),
        WIDE.astype("Float32"),
        LONG.astype({"zone": "category"}),
        LONG.set_index(["zone", "time"])["value"],
    ],
)
def test_frames(frame):
    assert_is_wide(read_frame(frame))


def test_a_long_frame_of_unique_id_ds_and_y_with_numbers_for_labels():
    frame = pd.DataFrame({"unique_id": [1, 1, 2], "ds": TIMES[[0, 1, 0]], "y": [5, 6, 7], "x": 0.5})
    result = read_frame(frame).y
    assert list(result.output) == ["1", "2"]
    np.testing.assert_array_equal(result, [[5, 7], [6, np.nan]])


def test_labels_stay_as_written(read):
    labels = ["NA", "007", "7", "Malmo\N{COMBINING DIAERESIS}"]
    frame = read(["time,node,price", *(f"2024-01-31,{label},1" for label in labels)])
    assert list(frame.columns) == ["NA", "007", "7", "Malmö"]


def test_numbers_as_the_names_of_a_wide_tables_columns(read):
    assert list(read("Flows\ntime,1001,1002\n2024-01-31,1,2\n").columns) == ["1001", "1002"]


def test_several_variables_and_a_label_in_two_columns(tmp_path):
    rows = [f"2024-01-31,{site},{mast},{mast},{mast * 2}" for site in "ab" for mast in (1, 2)]
    (tmp_path / "a.csv").write_text("\n".join(["time,site,mast,Speed,Gust", *rows]))
    result = read_tables(tmp_path, output_column=["site", "mast"], variable=["speed", "gust"])
    assert list(result.output) == ["a/1", "a/2", "b/1", "b/2"]
    np.testing.assert_array_equal(result.gust, [[2, 4, 2, 4]])


def test_a_date_in_the_title_and_a_variable_named_in_a_column(read):
    header = "Node,Type,Value," + ",".join(f"HE {hour}" for hour in range(1, 25))
    rows = [
        f"{node},Hub,{part}," + ",".join([f"{price}"] * 24)
        for node, part, price in [
            ("A", "LMP", 1),
            ("A", "MCC", 2),
            ("B", "LMP", 3),
            ("B", "MCC", 4),
        ]
    ]
    frame = read(["Day Ahead", "01/31/2024", "", header, *rows], variable="LMP", timezone="EST")
    assert frame.index[0] == pd.Timestamp("2024-01-31 05:00")
    np.testing.assert_array_equal(frame, [[1, 3]] * 24)


def test_a_file_for_each_region_keeps_the_regions_apart(tmp_path):
    for price, region in enumerate(["NSW1", "VIC1"]):
        rows = [f"{region},2024/01/31 00:{minute}:00,7000,{price},TRADE" for minute in ("05", "10")]
        text = "\n".join(["REGION,SETTLEMENTDATE,TOTALDEMAND,RRP,PERIODTYPE", *rows])
        (tmp_path / f"{region}.csv").write_text(text)
    prices = read_tables(tmp_path, variable="RRP").RRP.to_pandas()
    assert prices.loc["2024-01-31 00:00"].to_dict() == {"NSW1": 0, "VIC1": 1}
    assert "VIC1/TOTALDEMAND" in read_tables(tmp_path).output


def test_outputs_whose_names_look_like_parts_of_a_time(read):
    header = "date,HR,MO,ID,TZ,SP,period cost"
    frame = read([header, "2024-01-30,1800,90,7,3.5,4.5,1", "2024-01-31,1700,80,5,3.5,4.5,2"])
    assert list(frame.columns) == header.split(",")[1:]


def test_rows_that_take_two_columns_to_tell_apart_are_never_merged(read):
    lines = ["time,NODE,LMP_TYPE,POS,MW"]
    lines += [
        f"2024-01-31,{node},{kind},1,{len(kind)}" for node in "AB" for kind in ("LMP", "MC", "E")
    ]
    with pytest.raises(InputError, match=r"--output-column NODE, or .* --variable LMP"):
        read(lines)
    assert read(lines, variable="LMP").iloc[0].to_dict() == {"A": 3, "B": 3}


def test_a_large_file_reads_the_same_when_its_first_rows_give_the_layout(read, monkeypatch):
    monkeypatch.setattr("mixcast.sources.tables.cells._PREVIEW_BYTES", 60)
    for way in ("long", "long, by output", "titles"):
        assert_is_wide(read([SAVED[way]]))


def test_a_table_on_a_web_server(tmp_path):
    (tmp_path / "a.csv").write_text(CSV, encoding="utf-8")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert_is_wide(read_tables(f"{url}/a.csv?key=secret"))
        with pytest.raises(InputError, match=r"b\.csv: cannot be fetched") as caught:
            read_tables(f"{url}/b.csv?key=secret")
        server.shutdown()
    assert "secret" not in str(caught.value)


def test_a_small_table_keeps_a_first_row_of_words(tmp_path):
    (tmp_path / "a.csv").write_text("aggregate,output\nall,NA\nall,007\n")
    assert read_cells(tmp_path / "a.csv").output.tolist() == ["NA", "007"]


def test_decimal_settles_what_the_numbers_leave_open(read):
    text = "date;a\n2024-01-30;1.234\n2024-01-31;987\n"
    assert read(text, decimal=",").a.tolist() == [1234, 987]
    assert read(text, decimal=".").a.tolist() == [1.234, 987]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "empty"),
        ("time,a\n", "no rows"),
        ("date;a\n2024-01-30;1.234\n", "--decimal"),
        ("date;a\n2024-01-29;1,5\n2024-01-30;2,5\n2024-01-31;1.5\n", "'1.5' is not a number"),
        (CSV.replace("2.5", "about 2"), "'Tromsø' at 2024-01-31 01:00:00: 'about 2'"),
        (CSV.replace(".5,", ".5 MW,"), "'1.5 MW' is not a number"),
        (CSV + "2024-01-31 03:00:00,3", "2 cells, not 3"),
        (CSV.replace("007", "Tromsø"), "second one named"),
        (CSV + "2024-01-31 00:00:00,9,9", "two values"),
        (
            LONG.assign(loss=0.5).to_csv().replace("value", "LMP"),
            "--variable LMP or --variable loss",
        ),
        (LONG.to_csv().replace("Tromsø", "TROMSØ", 1), "spelled in two ways"),
        (LONG.to_csv().replace("Tromsø", "", 1), "label is blank"),
        ("a,b\n1,2\n", "--time-column"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(read, text, complaint):
    with pytest.raises(InputError, match=f"table.csv.*{complaint}"):
        read([text])


def test_a_misspelt_column_gets_the_nearest_name(read):
    with pytest.raises(InputError, match="Use --output-column zone"):
        read([SAVED["long"]], output_column="zome")


def test_files_that_contradict_each_other_are_both_named(tmp_path):
    WIDE.to_csv(tmp_path / "ahead.csv")
    (WIDE + 1).to_csv(tmp_path / "real.csv")
    with pytest.raises(InputError, match=r"ahead.csv and .*real.csv give different values"):
        read_tables(tmp_path / "*.csv")


def test_what_is_not_a_table(tmp_path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr/zarr.json").write_text("{}")
    assert not any(map(is_table, [tmp_path / "a.zarr", "a.nc", "s3://bucket/a.zarr"]))


def test_the_cells_of_a_small_table(tmp_path):
    (tmp_path / "a.csv").write_text("Hubs\n\naggregate;output;weight\nN;007;0,5\n;;\nN; 08;\n")
    cells = read_cells(tmp_path / "a.csv")
    assert cells.output.tolist() == ["007", "08"]
    np.testing.assert_array_equal(to_numbers(cells.weight, "a.csv"), [0.5, np.nan])
