import datetime
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from mixcast.errors import InputError
from mixcast.sources import Clock, open_source, parse_duration


def clock_of(times, timezone=None):
    return open_source(xr.DataArray(np.ones(len(times)), {"t": times}), timezone=timezone).clock


def regular(freq, timezone=None, start="2024-01-01", count=60):
    return clock_of(pd.date_range(start, periods=count, freq=freq), timezone)


def local(freq, zone="Europe/Berlin", count=400):
    times = pd.date_range("2023-01-02", periods=count, freq=freq).tz_localize(zone)
    return times.tz_convert(None)


def utc(text):
    return np.datetime64(text, "s")


def model_time(freq, calendar):
    return xr.date_range("2000-01-01", periods=400, freq=freq, calendar=calendar, use_cftime=True)


FREQUENCIES = ["10s", "5min", "h", "6h", "D", "W", "30D", "B", "MS", "ME", "QS", "QE", "YS", "YE"]
MONTHS = pd.date_range("2000-01-01", periods=400, freq="MS")
STAMPS = {
    **{freq: pd.date_range("1800-01-01", periods=400, freq=freq) for freq in FREQUENCIES},
    "the 15th": MONTHS + pd.Timedelta(days=14),
    "mid-month": MONTHS[:-1] + (MONTHS[1:] - MONTHS[:-1]) / 2,
    "half past": pd.date_range("2024-01-01 00:30", periods=400, freq="h"),
    **{f"local {freq}": local(freq) for freq in ["4h", "D", "B", "W", "MS"]},
    **{
        f"{c} {f}": model_time(f, c) for c in ["360_day", "noleap"] for f in ["6h", "D", "MS", "YS"]
    },
}


@pytest.mark.parametrize("kind", STAMPS)
def test_a_clock_from_early_stamps_predicts_the_later_ones(kind):
    times, zone = STAMPS[kind].values, "Europe/Berlin" if "local" in kind else None
    clock = clock_of(times[:40], zone)
    assert clock == clock_of(times[100:], zone)
    steps = clock.step_of(times)
    assert (np.diff(steps) == 1).all()
    assert (clock.stamp_of(steps) == times).all()
    assert (clock.leads(times[39], len(times) - 40).valid_time == times[40:]).all()
    assert clock.parse_time(clock.format(times[-1])) == times[-1]
    assert Clock.from_dict(json.loads(json.dumps(clock.to_dict()))) == clock
    assert pickle.loads(pickle.dumps(clock)) == clock


@given(st.sampled_from([k for k in STAMPS if "_" not in k and "nol" not in k]), st.integers(0, 398))
def test_a_time_just_before_a_stamp_belongs_to_the_step_before(kind, index):
    clock = clock_of(STAMPS[kind], "Europe/Berlin" if "local" in kind else None)
    stamp = STAMPS[kind].values[index]
    assert clock.step_of(stamp - np.timedelta64(1, "s")) == clock.step_of(stamp) - 1


def test_the_step_is_found_with_most_stamps_absent():
    times = pd.date_range("2024-01-01", periods=3000, freq="15min")
    assert clock_of(times[np.random.default_rng(0).random(3000) < 0.3]).label == "15min"


def test_one_stray_stamp_does_not_change_the_step():
    times = pd.date_range("2024-01-01", periods=100, freq="h")
    assert clock_of(times.append(times[[5]] + pd.Timedelta("7min"))) == regular("h")


def test_jittered_stamps_get_the_grid_that_they_stray_from():
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-40, 40, 200), "s")
    assert clock_of(pd.date_range("2024-01-01", periods=200, freq="h") + jitter) == regular("h")


def test_last_trading_days_are_monthly():
    assert regular("BME").label == "1mo"


@pytest.mark.parametrize(
    ("freq", "periods"),
    [
        ("h", {"day": 24, "week": 168, "year": 8765.82}),
        ("D", {"week": 7, "year": 365.2425}),
        ("B", {"week": 5, "year": 260.8875}),
        ("QS", {"year": 4}),
        ("YS", {}),
    ],
)
def test_periods_follow_the_step(freq, periods):
    assert regular(freq).periods == pytest.approx(periods)


@pytest.mark.parametrize("zone", ["America/Chicago", "Australia/Adelaide", "Asia/Kolkata"])
def test_fields_are_those_of_the_local_clock_all_year(zone):
    times = pd.date_range("2024-01-01", "2025-01-02", freq="h")
    clock, wall = clock_of(times, zone), times.tz_localize("UTC").tz_convert(zone)
    steps = clock.step_of(times.values)
    rows = steps - steps[0]
    fields = clock.fields(steps[0], rows[-1] + 1)
    np.testing.assert_allclose(fields.day_fraction[rows] * 24, wall.hour + wall.minute / 60)
    assert (fields.weekday[rows] == wall.day_of_week).all()
    assert (fields.date[rows] == wall.date).all()
    day = fields.year_fraction[rows] * (365 + wall.is_leap_year) + 1e-9
    assert (day // 1 + 1 == wall.day_of_year).all()
    assert len(set(zip(steps % 24, wall.hour, strict=True))) == 24


def test_a_step_that_does_not_divide_the_shift_stays_in_utc():
    assert regular("3h", "Europe/Berlin").max_span(8) == 8
    assert regular("h", "Australia/Lord_Howe").max_span(8) == 8
    assert regular("30min", "Europe/Berlin").max_span(8) == 10


def test_daily_utc_stamps_keep_their_date_west_of_greenwich():
    clock = regular("D", "America/Chicago")
    assert clock.parse_time("2024-02-01") == utc("2024-02-01")
    assert clock.fields(clock.step_of(utc("2024-02-01")), 1).date == np.datetime64("2024-02-01")


def test_leads_skip_a_step_in_spring_and_share_one_in_autumn():
    clock = regular("h", "Europe/Berlin")
    assert clock.leads(utc("2024-03-30T23"), 3).offsets.tolist() == [1, 3, 4]
    assert clock.leads(utc("2024-10-26T23"), 3).offsets.tolist() == [1, 1, 2]


@given(st.sampled_from(["2024-03-31", "2024-10-27"]), st.integers(-20, 20), st.integers(1, 30))
def test_every_lead_is_after_the_origin_and_within_the_span(day, quarter, horizon):
    clock = regular("15min", "Europe/Berlin")
    init_time = clock.shift(utc(day), quarter)
    leads = clock.leads(init_time, horizon)
    assert 1 <= leads.offsets.min() <= leads.offsets.max() <= clock.max_span(horizon)
    assert (leads.valid_time == init_time + leads.lead_time).all()


@pytest.mark.parametrize(
    "value",
    [
        "2024-07-01T10:00Z",
        "2024-07-01 10:59:59.9z",
        "2024-07-01T15:30+05:30",
        "2024-07-01T05-05",
        "2024-07-01T12:00",
        datetime.datetime(2024, 7, 1, 12),
        datetime.datetime(2024, 7, 1, 10, tzinfo=datetime.UTC),
        pd.Timestamp("2024-07-01 10:00"),
        pd.Timestamp("2024-07-01 12:00", tz="Europe/Berlin"),
        xr.DataArray(np.datetime64("2024-07-01T10", "ns")),
    ],
)
def test_ways_to_write_a_time(value):
    assert regular("h", "Europe/Berlin").parse_time(value) == utc("2024-07-01T10")


def test_now_is_the_latest_step():
    age = np.datetime64("now") - regular("h").parse_time("now")
    assert np.timedelta64(-5, "s") <= age <= np.timedelta64(3605, "s")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("yesterday", "not a time"),
        ("01/02/2024", "not a time"),
        ("2024-02-30", "not a time"),
        (np.datetime64("NaT"), "not a time"),
        ("2024-10-27T02:30", "comes twice"),
        ("2024-03-31T02:30", "does not exist"),
    ],
)
def test_times_that_are_refused(value, cause):
    with pytest.raises(InputError, match=f"--start .* {cause}"):
        regular("h", "Europe/Berlin").parse_time(value, "--start")


@pytest.mark.parametrize(
    ("freq", "value", "steps"),
    [
        ("h", "2d", 48),
        ("h", "1.5 days", 36),
        ("h", "48", 48),
        ("h", 1, 1),
        ("h", datetime.timedelta(weeks=1), 168),
        ("h", np.timedelta64(3, "h"), 3),
        ("5min", "15min", 3),
        ("QS", "1y", 4),
        ("B", "2w", 10),
        ("B", "3d", 3),
    ],
)
def test_durations_in_steps(freq, value, steps):
    assert regular(freq).parse_steps(value) == steps


@pytest.mark.parametrize(
    ("freq", "value"),
    [("h", v) for v in ["90min", "0", "-3h", "5m", "", "1mo", 2.5, True]] + [("MS", "30d")],
)
def test_durations_that_are_refused(freq, value):
    with pytest.raises(InputError, match="--horizon"):
        regular(freq).parse_steps(value)


def test_an_age_needs_a_unit():
    assert parse_duration("3h", "--max-age").seconds == 10800
    with pytest.raises(InputError, match="--max-age 3 has no unit"):
        _ = parse_duration(3, "--max-age").seconds


def test_every_day_keeps_the_local_time_and_every_24_hours_does_not():
    clock, start = regular("h", "Europe/Berlin"), utc("2024-03-30T11")
    assert clock.init_times(start, "1d", 2)[1] == utc("2024-03-31T10")
    assert clock.init_times(start, "24h", 2)[1] == utc("2024-03-31T11")
    assert len(clock.init_times(start, "1d", until=utc("2024-04-01T10"))) == 3
    assert len(clock.init_times(start, "1d", until=utc("2024-03-01"))) == 0


def test_every_month_from_the_31st_lands_on_the_last_day():
    times = regular("h").init_times(utc("2024-01-31T06"), "1mo", until=utc("2024-04-01"))
    assert times.astype(str).tolist() == [f"2024-{d}T06:00:00" for d in ["01-31", "02-29", "03-31"]]
