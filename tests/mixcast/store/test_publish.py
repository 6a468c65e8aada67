import errno
import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mixcast.errors import InputError, MixcastError, TryAgainError
from mixcast.store.forecasts import forecast_store
from mixcast.store.models import model_store, open_model
from mixcast.store.places import place_at, redact
from mixcast.store.root import open_dataset


@pytest.fixture
def failing(request, folder, monkeypatch):
    """Fails the nth change to the medium and, as a death would, perhaps all that follow."""

    @contextmanager
    def context(step, for_good):
        counter, hits = itertools.count(), []

        def fails():
            now = next(counter)
            hits.extend([now] * (now == step or (for_good and now > step)))
            return now in hits

        def guarded(real):
            def call(*args, **options):
                if fails():
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*args, **options)

            return call

        with pytest.MonkeyPatch.context() as patch, suppress(OSError, MixcastError):
            if "://" in folder:
                patch.setattr(
                    network, "fault", lambda verb, _: 403 if verb != "GET" and fails() else None
                )
            else:
                for name in ("replace", "unlink", "rmdir"):
                    patch.setattr(os, name, guarded(getattr(os, name)))
            yield hits

    monkeypatch.setattr(os, "fsync", lambda _: None)  # slow, and tested apart
    network = request.getfixturevalue("network") if "://" in folder else None
    return context


def is_one_of(seen, *allowed):
    return any(
        seen is None if it is None else seen is not None and seen.equals(it) for it in allowed
    )


@pytest.mark.parametrize(
    ("exists", "for_good"),
    [(False, True), (True, True), (True, False)],
    ids=["death in creating", "death in appending", "one failure in appending"],
)
def test_a_fault_at_any_step_leaves_only_whole_issues(stores, folder, failing, exists, for_good):
    earlier = [stores.issue(0, nodes="a")] * exists
    # The doomed run has more issues and outputs than the next, whose slots it might taint.
    doomed = stores.issue(1, 2, nodes="abc", seed=1)
    later = [stores.issue(3, nodes="a"), stores.issue(4, nodes="abcd")]
    before, after = (stores.joined(*earlier) if exists else None), stores.joined(*earlier, doomed)
    outcomes = set()
    for step in itertools.count(0, (4 if for_good else 9) if "://" in folder else 2 - for_good):
        out = f"{folder}/{step}.zarr"
        for issue in earlier:
            stores.publish(out, issue)
        with failing(step, for_good) as hits:
            stores.publish(out, doomed)
        if not hits:
            break
        seen = stores.seen(out)
        assert is_one_of(seen, before, after), step
        outcomes.add(committed := is_one_of(seen, after))

        stores.expire_lease(out)
        for issue in later[committed:]:
            stores.publish(out, issue)
        expected = stores.joined(*earlier, *([doomed] * committed), *later[committed:])
        xr.testing.assert_equal(stores.seen(out, consolidated=step % 2 == 0), expected)
        assert ".mixcast" not in place_at(out).names()
    assert outcomes == {False, True}


def save_model(out, number):
    with model_store(out) as store:
        coords = xr.Dataset(coords={"node": ["a", "b"]})
        draft = store.draft(coords, {"node": 1}, {"scale": ((), "f8")})
        for index in range(2):
            draft.writer.write(None, {"node": slice(index, index + 1)}, {"scale": [number]})
        draft.commit({"number": number}, {"kernel": np.array([number])})


def test_a_death_at_any_step_of_saving_leaves_one_whole_model(stores, folder, failing):
    out, outcomes = f"{folder}/model.zarr", set()
    save_model(out, 0)
    for step in itertools.count(0, 4 if "://" in folder else 1):
        save_model(out, 1)
        assert len(place_at(out).names()) == 3  # the root, this model and the one before
        with failing(step, for_good=True) as hits:
            save_model(out, 2)
        model = open_model(out)
        numbers = [*model.reader.read({})["scale"], *model.shared["kernel"]]
        assert numbers == [model.metadata["number"]] * 3
        outcomes.add(numbers[0])
        if not hits:
            break
        stores.expire_lease(out)
    assert outcomes == {1, 2}


def test_chunks_are_synced_before_the_commit_and_the_commit_after(stores, tmp_path, monkeypatch):
    events, out = [], tmp_path / "out.zarr"
    sync, replace = os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.fstat(fd).st_ino) or sync(fd))
    monkeypatch.setattr(os, "replace", lambda a, b: events.append(Path(b)) or replace(a, b))
    stores.publish(out, stores.issue(0))
    commit = events.index(out / "zarr.json")
    for path in out.rglob("*"):
        if path.name != "zarr.json":
            assert path.stat().st_ino in events[:commit], path
    assert {out.stat().st_ino, tmp_path.stat().st_ino} <= set(events[commit:])


def test_a_run_without_a_commit_leaves_nothing(stores, folder):
    issue = stores.issue(0)
    with suppress(KeyboardInterrupt), forecast_store(f"{folder}/deep/out.zarr") as store:
        place_at(store.scratch()).write("block", b"restaged")
        stores.write(store.draft(issue, {"node": 2}), issue, {"node": 2})
        raise KeyboardInterrupt
    assert not place_at(folder).exists()


def test_a_second_run_is_turned_away_and_told_who_holds_the_lock(stores, out):
    with forecast_store(out):
        assert place_at(out).holder()["pid"] == os.getpid()
        with pytest.raises(TryAgainError, match=f"process {os.getpid()} on "):
            stores.publish(out, stores.issue(0))
    assert place_at(out).holder() is None
    stores.publish(out, stores.issue(0))


def test_racing_runs_publish_only_their_own_issues(stores, out):
    def attempt(issue):
        with suppress(TryAgainError, InputError):
            stores.publish(out, issue)
            return issue

    published = []
    for hour in range(5):
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(attempt, [stores.issue(hour, seed=seed) for seed in range(4)])
        (winner,) = [issue for issue in results if issue is not None]
        published.append(winner)
    xr.testing.assert_equal(stores.seen(out), stores.joined(*published))


def test_workers_of_a_dead_run_cannot_touch_the_next(stores, out):
    stale, fresh = stores.issue(0, seed=1), stores.issue(0, seed=2)
    with forecast_store(out) as store:
        leftover = store.draft(stale, {"node": 2})

    def write_late():
        with suppress(FileNotFoundError):
            stores.write(leftover, stale, {"node": 2})

    with forecast_store(out) as store:
        draft = store.draft(fresh, {"node": 2})
        stores.write(draft, fresh, {"node": 2})
        write_late()
        stores.commit(draft, fresh)
        write_late()
    xr.testing.assert_equal(stores.seen(out), fresh)
    assert ".mixcast" not in place_at(out).names()


@pytest.mark.parametrize(
    "name", ["notes.txt", "zarr.json", ".zgroup"], ids=["files", "zarr 3", "zarr 2"]
)
def test_somebody_elses_files_are_left_alone(stores, out, name):
    place_at(out).create()
    place_at(out).write(name, b'{"zarr_format": 3, "node_type": "group", "attributes": {}}')
    before = stores.contents(out)
    with pytest.raises(InputError, match="already holds something"):
        stores.publish(out, stores.issue(0))
    assert stores.contents(out) == before


def test_a_file_is_not_a_store(stores, folder):
    place_at(folder).create()
    place_at(folder).write("data.nc", b"precious")
    with pytest.raises(InputError, match="already holds something"):
        stores.publish(f"{folder}/data.nc", stores.issue(0))
    assert place_at(folder).read("data.nc") == b"precious"


def test_a_model_store_takes_no_forecast(stores, out):
    save_model(out, 0)
    with pytest.raises(InputError, match="a model store, not a forecast store"):
        stores.publish(out, stores.issue(0))


def test_a_newer_format_is_neither_written_nor_read(stores, out):
    stores.publish(out, stores.issue(0))
    root = json.loads(place_at(out).read("zarr.json"))
    root["attributes"]["format_version"] = 2
    place_at(out).write("zarr.json", json.dumps(root).encode())
    before = stores.contents(out)
    for use in (lambda: stores.publish(out, stores.issue(1)), lambda: open_dataset(out)):
        with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
            use()
    assert stores.contents(out) == before


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:secret@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("s3://key:se@c/r@et@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("s3://key:12/ret@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("https://host:9000/a.zarr?X-Amz-Signature=secret", "https://host:9000/a.zarr"),
        ("s3://bucket/a@b.zarr", "s3://bucket/a@b.zarr"),
        ("data/what?.nc", "data/what?.nc"),
    ],
)
def test_redacting_drops_credentials_and_nothing_else(url, shown):
    assert redact(url) == shown
