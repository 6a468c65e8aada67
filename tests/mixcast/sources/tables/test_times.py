"""Each table numbers its rows 0, 1, 2... in true order, so a misplaced row shows at once."""

import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixcast.errors import InputError
from mixcast.sources.tables import read_frame, read_tables


def numbered(header, stamps, separator=","):
    return [header, *(f"{stamp}{separator}{row}" for row, stamp in enumerate(stamps))]


def assert_in_order(frame, start, step="h"):
    assert list(frame.index) == list(pd.date_range(start, periods=len(frame), freq=step))
    assert frame.iloc[:, 0].tolist() == list(range(len(frame)))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%dT%H:%M:%S-00:00",
        "%Y/%m/%d %H:%M:%S",
        "%d.%m.%Y %H.%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%b %d, %Y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%a, %d %B %Y %H:%M GMT",
        "%Y%m%d %H:%M",
        "%Y%m%d%H",
        "%Y%m%dT%H%M",
        "%Y-%m-%dT%H",
    ],
)
def test_a_stamp_however_it_is_spelled(read, spelling):
    stamps = pd.date_range("2024-01-30 11:00", periods=30, freq="h").strftime(spelling)
    assert_in_order(read(numbered("time;a", stamps, ";")), "2024-01-30 11:00")


@pytest.mark.parametrize("scale", [1, 1000])
def test_seconds_or_milliseconds_since_1970_are_utc(read, scale):
    stamps = [(1_704_067_200 + 3600 * hour) * scale for hour in range(3)]
    assert_in_order(read(numbered("timestamp,a", stamps), timezone="Asia/Tokyo"), "2024-01-01")


@given(
    zone=st.sampled_from(
        ["Europe/London", "America/Chicago", "Australia/Lord_Howe", "Chile/Continental"]
    ),
    side=st.sampled_from(["start", "end"]),
    backwards=st.booleans(),
)
def test_a_year_of_bare_local_stamps_returns_to_utc(zone, side, backwards):
    starts = pd.date_range("2022-03-01", "2022-11-20", freq="30min", tz="UTC")
    stamps = starts + pd.Timedelta("30min") * int(side == "end")
    frame = pd.DataFrame({"a": range(len(starts))}, stamps.tz_convert(zone).tz_localize(None))
    result = read_frame(frame[::-1] if backwards else frame, timezone=zone, stamps=side)
    assert_in_order(result.value.to_pandas(), "2022-03-01", "30min")


@pytest.mark.parametrize(
    ("header", "clocks"),
    [
        ("time", ["00:00", "01:00", "01:00", "02:00"]),
        ("time", ["00:00 CDT", "01:00 CDT", "01:00 CST", "02:00 CST"]),
        ("time", ["00:00-05:00", "01:00-05:00", "01:00-06:00", "02:00-06:00"]),
        ("time", ["00:00 - 01:00", "01:00 - 02:00", "01:00 - 02:00", "02:00 - 03:00"]),
        ("time,Time Zone", ["00:00,CDT", "01:00,CDT", "01:00,CST", "02:00,CST"]),
        ("time,DST", ["00:00,1", "01:00,1", "01:00,0", "02:00,0"]),
        ("Hour Ending", ["01:00", "02:00", "02:00 DST", "03:00"]),
        ("Hour Ending", ["01:00", "02:00", "02:00", "03:00"]),
        ("Hour Ending", ["01:00", "01:00", "02:00", "03:00"]),
        ("Hour Ending,DSTFlag", ["01:00,N", "02:00,N", "02:00,Y", "03:00,N"]),
    ],
)
def test_the_repeated_hour_flagged_or_not(read, header, clocks):
    lines = numbered(f"{header},a", [f"2023-11-05 {clock}" for clock in clocks])
    assert_in_order(read(lines, timezone="America/Chicago"), "2023-11-05 05:00")


@pytest.mark.parametrize("skipped", [2, 3])
@pytest.mark.parametrize("spelling", [" {:02}:00", ",{}"])
def test_hour_ending_in_spring_skips_either_two_or_three(read, skipped, spelling):
    stamps = ["2023-03-12" + spelling.format(hour) for hour in range(1, 25) if hour != skipped]
    header = "Date,Hour Ending,a" if "," in spelling else "Hour Ending,a"
    assert_in_order(read(numbered(header, stamps), timezone="America/Chicago"), "2023-03-12 06:00")


@pytest.mark.parametrize(
    "hours",
    [
        range(1, 26),
        [1, 2, 2, *range(3, 25)],
        [1, 2, "02X", *range(3, 25)],
        [1, 2, 25, *range(3, 25)],
        [0, 1, 1, *range(2, 24)],
    ],
)
def test_numbered_hours_on_the_long_day(read, hours):
    lines = numbered("date,hour,a", [f"2023-11-05,{hour}" for hour in hours])
    assert_in_order(read(lines, timezone="America/Chicago"), "2023-11-05 05:00")


@pytest.mark.parametrize(
    ("day", "periods", "start"),
    [
        ("26/03/2023", 46, "2023-03-26"),
        ("29/10/2023", 50, "2023-10-28 23:00"),
        ("30/10/2023", 7, "2023-10-30"),
    ],
)
def test_settlement_periods_count_half_hours_from_midnight(read, day, periods, start):
    stamps = [f"{day},{period + 1}" for period in range(periods)]
    frame = read(numbered("SettlementDate,SettlementPeriod,a", stamps), timezone="Europe/London")
    assert_in_order(frame, start, "30min")


def test_a_headerless_file_whose_hours_count_on_through_the_short_day(read):
    rows = [f"2023;03;26;{hour + 1};{hour}.00;{hour}.00;" for hour in range(23)]
    options = {"timezone": "Europe/Madrid", "time_column": ["1", "2", "3", "4"]}
    assert_in_order(read(["MARGINALPDBC;", *rows, "*"], **options), "2023-03-25 23:00")


@pytest.mark.parametrize(("hours", "start"), [((0, 1), "05:00"), ((1, 2), "07:00")])
def test_a_repeated_hour_at_a_files_edge_is_the_one_next_to_the_rest(read, hours, start):
    lines = numbered("time,a", [f"2023-11-05 0{hour}:00" for hour in hours])
    assert_in_order(read(lines, timezone="America/Chicago"), f"2023-11-05 {start}")


def test_times_of_day_without_a_colon(read):
    stamps = [f"2024-01-31,{hour * 100}" for hour in range(1, 25)]
    assert_in_order(read(numbered("date,time,a", stamps)), "2024-01-31")


def test_hours_with_their_quarters_in_another_column(read):
    stamps = [f"01/31/2024,{hour},{quarter}" for hour in (1, 2) for quarter in (1, 2, 3, 4)]
    frame = read(numbered("DeliveryDate,DeliveryHour,DeliveryInterval,a", stamps))
    assert_in_order(frame, "2024-01-31", "15min")


def test_a_column_named_for_a_zone_is_read_in_it(read):
    stamps = [f"29.10.2023 0{hour}:00 - 29.10.2023 0{hour + 1}:00" for hour in (1, 2, 2, 3)]
    for zone in (None, "Europe/Paris", "Europe/Helsinki"):
        assert_in_order(
            read(numbered("MTU (CET/CEST),a", stamps), timezone=zone), "2023-10-28 23:00"
        )


def test_utc_is_preferred_to_local_time_and_a_start_to_an_end(read):
    stamps = [f"2024-01-31 0{h}:00,2024-01-31 0{h + 6}:00,2024-01-31 0{h + 5}:00" for h in range(3)]
    frame = read(numbered("local,INTERVALENDTIME_GMT,INTERVALSTARTTIME_GMT,a", stamps))
    assert_in_order(frame, "2024-01-31 05:00")


def test_a_local_column_marks_ends_if_its_utc_twin_does(read):
    stamps = [f"2024-01-31 0{hour}:00,2024-01-31 0{hour + 6}:00" for hour in (1, 2, 3)]
    lines = numbered("Interval,GMTIntervalEnd,a", stamps)
    frame = read(lines, time_column="Interval", timezone="America/Chicago")
    assert_in_order(frame, "2024-01-31 06:00")


def test_a_day_by_hour_table_with_a_spare_column_for_the_long_day(read):
    header = "day," + ",".join(f"h{hour}" for hour in range(1, 26))
    rows = ["2023-10-28," + ",".join(map(str, range(24))) + ","]
    rows.append("2023-10-29," + ",".join(map(str, range(24, 49))))
    assert_in_order(read([header, *rows], timezone="Europe/Rome"), "2023-10-27 22:00")


@pytest.mark.parametrize(
    ("stamps", "step"),
    [
        (["2024-01-01", "2024-01-02"], "D"),
        (["2024-01-01 00:00+09:00", "2024-01-02 00:00+09:00"], "D"),
        (["2024-01", "2024-02"], "MS"),
        (["Jan 2024", "Feb 2024"], "MS"),
    ],
)
def test_days_and_months_are_not_moved_by_the_zone(read, stamps, step):
    assert_in_order(read(numbered("date,a", stamps), timezone="Asia/Tokyo"), "2024-01-01", step)


def test_one_file_settles_the_date_order_for_the_others(tmp_path):
    for day in (12, 13):
        (tmp_path / f"{day}.csv").write_text(f"date,a\n{day}/01/2024,{day - 12}\n")
    assert_in_order(read_tables(tmp_path).value.to_pandas(), "2024-01-12", "D")


def test_date_order_settles_what_the_dates_leave_open(read):
    lines = numbered("date,a", ["01/02/2024", "01/03/2024"])
    assert_in_order(read(lines, date_order="mdy"), "2024-01-02", "D")
    assert_in_order(read(lines, date_order="dmy"), "2024-02-01", "MS")


@pytest.mark.parametrize(
    ("header", "stamps", "zone", "mend"),
    [
        ("date", ["01/02/2024", "02/02/2024"], None, "--date-order dmy or --date-order mdy"),
        ("date", ["13/01/2024", "01/14/2024"], None, "one order"),
        ("date", ["2024-02-28", "2024-02-29", "2024-02-30"], None, "'2024-02-30' is not a date"),
        ("date", ["2024-02-27", "", "2024-02-29"], None, "the time is blank"),
        ("date", ["45321", "45322"], None, "not a date"),
        ("time", ["2023-03-26 01:00", "2023-03-26 02:00"], "Europe/Oslo", "never happens"),
        ("time", ["2023-10-29 01:00", *["2023-10-29 02:00"] * 2], None, "--timezone"),
        ("time", ["2023-07-01 01:00 EST", "2023-07-01 02:00 EST"], "Europe/Oslo", "not in force"),
        ("time", ["2023-10-29 02:00"], "Europe/Oslo", "does not show which"),
        ("time (EST)", ["2023-07-01 01:00", "2023-07-01 02:00"], None, "--timezone"),
        ("date,hour", ["2024-01-31,7", "2024-01-31,8"], None, "--stamps"),
        ("date,period", ["2024-01-31,1", "2024-01-31,2"], None, "whole day"),
        ("date,hour", [f"2023-03-26,{h + 1}" for h in range(24)], "Europe/Oslo", "fixed zone"),
        ("a,b", ["2024-01-01,2024-02-01", "2024-01-02,2024-02-02"], None, "--time-column a or"),
    ],
)
def test_doubtful_times_are_refused_with_the_mend(read, header, stamps, zone, mend):
    with pytest.raises(InputError, match=f"table.csv.*{mend}"):
        read(numbered(f"{header},load", stamps), timezone=zone)


def test_what_was_understood_is_logged(read, caplog):
    lines = numbered("Hour Ending,a", [f"2024-01-31 0{hour}:00" for hour in (1, 2, 3, 5)])
    with caplog.at_level(logging.INFO):
        read(lines, timezone="Europe/Oslo")
    for fact in ("from 2024-01-30 23:00", "every 1h", "1 missing", "ends", "Europe/Oslo"):
        assert fact in caplog.text


SPP = {"variable": "LMP", "timezone": "America/Chicago"}
NYISO = {"variable": "LBMP ($/MWHr)", "timezone": "America/New_York"}


@pytest.mark.parametrize(
    ("path", "options", "shape", "start"),
    [
        ("nyiso/*.csv", NYISO, (337, 15), "2017-11-01 04:00"),
        ("spp", SPP, (47, 1113), "2022-03-12 06:00"),
        ("spp", SPP | {"time_column": "Interval"}, (47, 1113), "2022-03-12 06:00"),
        ("nordpool_2017.csv", {"timezone": "Europe/Oslo"}, (8760, 17), "2016-12-31 23:00"),
        ("ercot_2020.xlsx", {"timezone": "America/Chicago"}, (8784, 9), "2020-01-01 06:00"),
        ("entsoe_2023-10.csv", {}, (745, 38), "2023-09-30 22:00"),
    ],
)
def test_operators_own_files(real_data, path, options, shape, start):
    (values,) = read_tables(real_data / "operator-files" / path, **options).values()
    assert values.shape == shape
    assert np.isfinite(values).all()
    assert (values.time == pd.date_range(start, periods=shape[0], freq="h")).all()


def test_a_real_day_by_hour_table_equals_its_netcdf(real_data):
    import xarray as xr

    table = read_tables(real_data / "operator-files/gefcom_temperature_by_day.csv").value
    with xr.open_dataarray(real_data / "gefcom_temperature.nc") as expected:
        np.testing.assert_array_equal(table.sel(time=expected.time), expected)
