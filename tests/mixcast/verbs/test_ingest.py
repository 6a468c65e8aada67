import itertools
import os
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import mixcast
from mixcast.errors import InputError
from mixcast.report.review import Review
from mixcast.sources import open_source


def day(number, outputs="ab", shift=0.0):
    times = pd.date_range(f"2024-01-{number:02}", periods=24, freq="h", name="time")
    return pd.DataFrame({name: times.hour + number + ord(name) + shift for name in outputs}, times)


def stored(path):
    (values,) = xr.open_zarr(path).values()
    return values.to_pandas()


def assert_holds(path, expected):
    pd.testing.assert_frame_equal(
        stored(path),
        expected.asfreq("h"),
        check_names=False,
        check_freq=False,
        check_index_type=False,
        check_column_type=False,
    )


@pytest.fixture
def history(tmp_path):
    mixcast.ingest(day(2), out=tmp_path / "history.zarr")
    return tmp_path / "history.zarr"


def test_new_times_and_outputs_join_by_label(history):
    result = mixcast.ingest(day(3, "cb"), out=history)
    assert astuple(result) == (48, 3, 24, 1, 48, 0)
    assert_holds(history, pd.concat([day(2), day(3, "cb")]))
    assert xr.open_zarr(history).attrs["format_version"] == 1


def test_a_repeat_writes_nothing(history):
    before = {path: path.stat().st_mtime_ns for path in history.rglob("[0z]*")}
    assert astuple(mixcast.ingest(day(2), out=history)) == (24, 2, 0, 0, 0, 0)
    assert before == {path: path.stat().st_mtime_ns for path in history.rglob("[0z]*")}


def test_revisions_are_counted_and_blanks_erase_nothing(history):
    revised = day(2)
    revised.iloc[:3, 0] += 0.001
    expected = revised.copy()
    revised.iloc[5:] = np.nan
    assert mixcast.ingest(revised, out=history).revised_values == 3
    assert_holds(history, expected)


def test_a_missed_day_can_be_added_later(history):
    mixcast.ingest(day(4), out=history)
    assert mixcast.ingest(day(3), out=history).new_values == 48
    assert_holds(history, pd.concat([day(2), day(3), day(4)]))


def test_trading_days_gain_no_weekends(tmp_path):
    frame = pd.DataFrame({"a": 1.0}, pd.bdate_range("2024-01-01", periods=12))
    for part in (frame[:6], frame[8:], frame[6:8]):
        mixcast.ingest(part, out=tmp_path / "h.zarr")
    assert list(stored(tmp_path / "h.zarr").dropna().index) == list(frame.index)
    assert len(stored(tmp_path / "h.zarr")) == 12


def test_earlier_times_move_in_unseen_by_a_reader_who_came_before(history):
    reader = xr.open_zarr(history, chunks=None)
    assert astuple(mixcast.ingest(day(1, "ca"), out=history)) == (48, 3, 24, 1, 48, 0)
    assert_holds(history, pd.concat([day(2), day(1, "ca")]).sort_index())
    np.testing.assert_array_equal(reader.value, day(2))


def test_earlier_times_of_one_variable_move_the_others_too(tmp_path):
    mixcast.ingest(day(3).assign(zone="x"), out=tmp_path / "h.zarr", variable=["a", "b"])
    mixcast.ingest(day(1).assign(zone="x"), out=tmp_path / "h.zarr", variable="a")
    assert xr.open_zarr(tmp_path / "h.zarr").b[48:, 0].values.tolist() == day(3).b.tolist()


def test_a_missed_month_can_be_added_later(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4]}, pd.date_range("2024", periods=4, freq="MS"))
    for rows in ([0, 3], [1, 2]):
        mixcast.ingest(frame.iloc[rows], out=tmp_path / "h.zarr")
    assert stored(tmp_path / "h.zarr").a.tolist() == [1, 2, 3, 4]


def test_times_between_the_stored_steps_are_refused(history):
    with pytest.raises(InputError, match="00:30 UTC lies between the steps"):
        mixcast.ingest(day(2).shift(freq="30min"), out=history)
    assert_holds(history, day(2))


def test_a_forgotten_timezone_overwrites_nothing(tmp_path):
    mixcast.ingest(day(2), out=tmp_path / "h.zarr", timezone="Europe/Oslo")
    with pytest.raises(InputError, match="Add --timezone Europe/Oslo, or --timezone UTC"):
        mixcast.ingest(day(2), out=tmp_path / "h.zarr")
    assert mixcast.ingest(day(3).tz_localize("UTC"), out=tmp_path / "h.zarr").new_values == 48
    assert mixcast.ingest(day(4), out=tmp_path / "h.zarr", timezone="UTC").new_values == 48


def test_a_history_keeps_its_first_timezone_as_its_clock(tmp_path):
    path = tmp_path / "h.zarr"
    mixcast.ingest(day(2).tz_localize("UTC"), out=path, timezone="Europe/Oslo")
    mixcast.ingest(day(3), out=path, timezone="Europe/London")
    assert open_source(path).clock.timezone == "Europe/Oslo"
    assert open_source(path, timezone="UTC").clock.timezone == "UTC"
    assert Review(mixcast.forecast(path, horizon=3, plain=True), path).clock == "Europe/Oslo"


def test_the_later_of_two_files_wins(history, tmp_path):
    day(3).to_csv(tmp_path / "1.csv")
    day(3, shift=0.5).to_csv(tmp_path / "2.csv")
    mixcast.ingest(tmp_path / "*.csv", out=history)
    assert_holds(history, pd.concat([day(2), day(3, shift=0.5)]))


def test_one_bad_file_keeps_the_others_out_too(history, tmp_path):
    day(3).to_csv(tmp_path / "1.csv")
    (tmp_path / "2.csv").write_text(day(4).to_csv()[:-8])
    with pytest.raises(InputError, match=r"2\.csv"):
        mixcast.ingest(tmp_path / "*.csv", out=history)
    assert_holds(history, day(2))


def test_a_lone_hour_ending_stamp_takes_the_historys_step(history, tmp_path):
    (tmp_path / "1.csv").write_text("Interval End,a\n2024-01-03 01:00,7\n")
    mixcast.ingest(tmp_path / "1.csv", out=history)
    assert stored(history).a["2024-01-03 00:00"] == 7


def test_another_variable_is_refused(tmp_path):
    frame = day(2).rename(columns={"a": "LBMP ($/MWh)"}).assign(zone="x")
    mixcast.ingest(frame, out=tmp_path / "h.zarr", variable="LBMP ($/MWh)")
    assert list(xr.open_zarr(tmp_path / "h.zarr")) == ["LBMP_MWh"]
    with pytest.raises(InputError, match=r"holds 'LBMP \(\$/MWh\)', but the files hold 'b'"):
        mixcast.ingest(frame, out=tmp_path / "h.zarr", variable="b")


@given(st.lists(st.tuples(*[st.integers(0, n) for n in (1500, 700, 400, 200)]), max_size=3))
def test_any_run_of_updates_matches_pandas(tmp_path_factory, windows):
    path, expected = tmp_path_factory.mktemp("history") / "h.zarr", pd.DataFrame()
    for run, (start, length, left, width) in enumerate([(1100, 1, 0, 1), *windows]):
        times = pd.date_range("2024", periods=start + length + 2, freq="h")[start:]
        values = np.random.default_rng(run).normal(size=(len(times), width + 1))
        frame = pd.DataFrame(values, times, [f"n{at}" for at in range(left, left + width + 1)])
        mixcast.ingest(frame, out=path)
        expected = frame.combine_first(expected)
    assert_holds(path, expected[stored(path).columns])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("first", "other"), [([2], 3), ([2], 1), ([3, 2], 4), ([3, 2], 1)])
def test_a_run_killed_at_any_write_loses_nothing_and_can_be_repeated(tmp_path, first, other):
    before = pd.concat(map(day, first)).sort_index()
    update = pd.concat([day(2, "b", 0.5), day(other, "bc")])
    expected = update.combine_first(before).sort_index(axis=1).sort_index()
    for survived in itertools.count():
        path = tmp_path / f"{survived}.zarr"
        for number in first:
            mixcast.ingest(day(number), out=path)
        if (child := os.fork()) == 0:
            die_at_rename(survived)
            try:
                mixcast.ingest(update, out=path)
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1] != 0
        seen = stored(path)
        assert seen.shape in [before.shape, expected.shape]
        is_old, is_new = (seen == each.reindex_like(seen) for each in (before, expected))
        assert (is_old | is_new | expected.reindex_like(seen).isna()).all(axis=None)
        mixcast.ingest(update, out=path)
        assert_holds(path, expected)
        if not was_killed:
            break
    assert survived > 5


def die_at_rename(survived):
    calls, rename = itertools.count(), os.replace
    os.replace = lambda *paths: rename(*paths) if next(calls) < survived else os._exit(9)


def test_a_file_for_each_series_under_one_column_name_is_not_taken_for_a_revision(tmp_path):
    files = [tmp_path / "north.csv", tmp_path / "south.csv"]
    for shift, file in enumerate(files):
        day(2, "a", shift).to_csv(file)
    with pytest.raises(InputError, match="a series of its own"):
        mixcast.ingest(files, out=tmp_path / "history.zarr")
    assert not (tmp_path / "history.zarr").exists()


def test_complex_numbers_are_refused(tmp_path):
    with pytest.raises(InputError):
        mixcast.ingest(day(2) * 1j, out=tmp_path / "history.zarr")
