"""Habits of operators and spreadsheets that would shift, swap or lose values if overlooked."""

import pandas as pd
import pytest

from mixcast.errors import InputError
from mixcast.sources import open_source
from mixcast.sources.covariates import open_covariates
from mixcast.sources.tables import read_frame, read_tables

HOURS = pd.date_range("2024-01-15", periods=48, freq="h")
QUARTERS = pd.date_range("2024-01-15", periods=96, freq="15min")


def lines(header, form, times=HOURS):
    """In `form`, t is the interval's start, e its end, h its hour from 1 and i its row."""
    ends = times + times.freq
    rows = enumerate(zip(times, ends, strict=True))
    return [header, *(form.format(t=t, e=e, h=t.hour + 1, i=i) for i, (t, e) in rows)]


def assert_counts(frame, times=HOURS):
    assert frame.iloc[:, 0].to_dict() == {time: row for row, time in enumerate(times)}


@pytest.mark.parametrize(
    ("header", "form", "times"),
    [
        ("Date,Hour Ending,a", "{t:%F},{e:%H:%M},{i}", HOURS),
        ("time,a", "{t:%F} {e:%H:%M},{i}", QUARTERS),
        ("End time,a", "{t:%F %H}:59,{i}", HOURS),
        ("End time,a", "{t:%F %H}:59:59,{i}", HOURS),
        ("Date,Hour,Minute,a", "{t:%F},{h},{t.minute},{i}", QUARTERS),
        ("Date,Hour Ending,Minute,a", "{t:%F},{h},{t.minute},{i}", QUARTERS[:8]),
        ("Year,Month,Day,Hour,Minute,a", "{t:%Y,%m,%d},{h},60,{i}", HOURS),
        ("time,UTC offset,a", "{e},+01:00,{i}", HOURS),
        ("time,utc_offset,a", "{e},1,{i}", HOURS),
        ("time_utc,utc_offset,a", "{t},1,{i}", HOURS),
        ("time,a,b\nCET,MW,MW", "{e},{i},1", HOURS),
        ("Date,Time,a", "{t:%F},1899-12-30 {t:%T},{i}", HOURS),
        ("MESS_DATUM;a", "{t:%Y%m%d%H};{i}", HOURS),
        ("YYYYMMDD,HH,a", "{t:%Y%m%d},{h},{i}", HOURS),
        ("Month,a", "{t:%b-%y},{i}", pd.date_range("2023", periods=14, freq="MS")),
    ],
)
def test_each_row_lands_on_the_start_of_its_interval(read, header, form, times):
    assert_counts(read(lines(header, form, times)), times)


def test_a_midnight_that_opens_its_day_stays_there_when_rows_run_backwards(read):
    header, *rows = lines("Date,Time,a", "{t:%F},{t:%H:%M},{i}")
    assert_counts(read([header, *rows[::-1]]))


@pytest.mark.parametrize("name", ["{e:%H:%M}", "{t:%I %p}", "Stunde {h}"])
def test_hours_across_the_header(read, name):
    header = ",".join(lines("Date", name, HOURS[:24]))
    rows = [f"{HOURS[at]:%F}," + ",".join(map(str, range(at, at + 24))) for at in (0, 24)]
    assert_counts(read([header, *rows]))


def test_a_date_written_only_in_its_days_first_row(read):
    rows = [f"{'' if t.hour else t.date()},{t.hour + 1},{i}" for i, t in enumerate(HOURS)]
    assert_counts(read(["Date,Hour,a", *rows, ",Total,1128"]))


def test_a_dates_offset_applies_to_the_hours_beside_it(read):
    frame = read(lines("Date,Hour,a", "{t:%F}T00:00+01:00,{h},{i}"))
    assert_counts(frame.shift(freq="h"))


def test_a_column_that_says_utc_outranks_the_local_clock(read):
    assert_counts(read(lines("time,timezone,a", "{t},UTC,{i}"), timezone="Asia/Tokyo"))


def test_a_file_of_one_quarter_of_an_hour(read):
    frame = read(["DeliveryDate,DeliveryHour,DeliveryInterval,a", "01/15/2024,7,2,0"])
    assert_counts(frame, [pd.Timestamp("2024-01-15 06:15")])


def test_stamps_a_moment_short_of_the_hour():
    frame = pd.DataFrame({"a": range(48)}, HOURS - pd.Timedelta("3ms"))
    assert_counts(read_frame(frame).value.to_pandas())


def test_one_unique_id_with_a_covariate_beside_y():
    frame = pd.DataFrame({"unique_id": "a", "ds": HOURS, "y": range(48), "x": 1.5})
    assert_counts(read_frame(frame).y.to_pandas())


def test_the_accounting_format(read):
    cells = ['" $(1,200.50)"', " $-   ", " $3.50 "]
    frame = read(["time,a", *(f"{t},{cell}" for t, cell in zip(HOURS, cells, strict=False))])
    assert frame.a.tolist() == [-1200.5, 0, 3.5]


@pytest.mark.parametrize("groups", [",DE,DE,FR,FR", ",DE,,FR,"])
def test_a_header_of_two_rows(read, groups):
    frame = read(lines(f"{groups}\ntime,load,price,load,price", "{t},{i},2,3,4"))
    assert list(frame) == ["DE/load", "DE/price", "FR/load", "FR/price"]


JANUARY = pd.date_range("2024-01-01", "2024-01-20")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (lines("time,a,b", "{t},1,2")[:9] + lines("time,b,a", "{t},2,1", HOURS[9:]), "header"),
        (lines("time,a,b", "{t},1,2")[:9] + lines("time,c,d", "{t},7,8", HOURS[9:]), "header"),
        (lines(",a,b", "{t},1,2")[:9] + lines(",b,a", "{t},2,1", HOURS[9:]), "header"),
        (lines('time,a,note\n2024-01-14,1,"5 inch', "{t},1,"), "never closed"),
        ([*lines("time,site,a", "{t},Max Creek,1"), "2024-01-17 25:61,Max Creek,3"], "not a date"),
        (lines("time,a", '{t:%d.%m.%Y %H:%M},"1,2{i:02}"'), "--decimal"),
        ([*lines("time,site,a", "{t},A B,1"), "2024-01-17,A\tB,3"], "spelled in two ways"),
        (lines("time,a,time,b", "{t},1,{e},2"), "--time-column 1 or --time-column 3"),
        (lines("time,unit,a", "{t},1,0.5\n{t},2,1.5"), "--output-column unit"),
        (
            ["date,a", *(f"{t:%d/%m/%Y},1" if t.day > 12 else f"{t:%Y-%d-%m},1" for t in JANUARY)],
            "swapped day and month",
        ),
    ],
)
def test_what_cannot_be_read_safely_is_refused(read, rows, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read(rows)


def test_every_column_of_a_long_table_serves_as_a_covariate():
    index = pd.MultiIndex.from_product([["a", "b"], HOURS], names=["unique_id", "ds"])
    frame = pd.DataFrame({"y": range(96), "wind": 0.5, "sun": 1.5}, index).reset_index()
    covariates = open_covariates([frame.drop(columns="y")], open_source(frame))
    assert covariates.own_names == ("wind", "sun")


def test_a_workbook_with_a_sheet_a_day(tmp_path):
    frame = pd.DataFrame({"a": range(48)}, HOURS.rename("time"))
    with pd.ExcelWriter(tmp_path / "days.xlsx") as book:
        frame[:24].to_excel(book, sheet_name="Mon")
        frame[24:].to_excel(book, sheet_name="Tue", startrow=2)
    with pytest.raises(InputError, match=r"--sheet Mon or --sheet Tue, or --sheet '\*'"):
        read_tables(tmp_path / "days.xlsx")
    assert_counts(read_tables(tmp_path / "days.xlsx", sheet="*").value.to_pandas())
