import itertools
import os
import pickle
import time
from pathlib import Path

import pytest
import xarray as xr

from mixcast.errors import InputError, MixcastError, TryAgainError
from mixcast.store import lease
from mixcast.store import s3 as s3_module
from mixcast.store.forecasts import forecast_store
from mixcast.store.places import LOCK, place_at, zarr_store


def test_a_key_with_spaces_and_signs(stores, s3):
    out = f"{s3}/day ahead/größe=50%+1.zarr"
    stores.publish(out, stores.issue(0))
    xr.testing.assert_equal(stores.seen(out), stores.issue(0))


def test_a_lease_lasts_while_it_is_renewed_and_then_runs_out(stores, s3, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2.0)
    with forecast_store(s3):
        time.sleep(3.1)
        with pytest.raises(TryAgainError, match="another run"):
            stores.publish(s3, stores.issue(0))
        abandoned = place_at(s3).read(LOCK)
    place_at(s3).write(LOCK, abandoned)
    time.sleep(3.1)
    assert place_at(s3).holder() is None
    stores.publish(s3, stores.issue(0))


@pytest.mark.parametrize("exists", [False, True], ids=["creating", "appending"])
@pytest.mark.parametrize("frozen_at", ["forecast_mean/c/", "out.zarr/zarr.json"])
@pytest.mark.parametrize("successor_publishes", [False, True])
def test_a_frozen_holder_that_wakes_in_mid_request_changes_nothing(
    stores, s3, network, monkeypatch, exists, frozen_at, successor_publishes
):
    out, published = f"{s3}/out.zarr", [stores.issue(0)] * exists
    for issue in published:
        stores.publish(out, issue)
    monkeypatch.setattr(s3_module, "_PARALLEL_REQUESTS", 1)

    def freeze(verb, path):
        if verb == "PUT" and frozen_at in path:
            network.fault = lambda *_: None
            stores.expire_lease(out)
            if successor_publishes:
                published.append(stores.issue(1, seed=2))
                stores.publish(out, published[-1])
            else:
                with forecast_store(out):
                    pass

    network.fault = freeze
    with pytest.raises(TryAgainError):
        stores.publish(out, stores.issue(1, seed=1))
    if published:
        xr.testing.assert_equal(stores.seen(out), stores.joined(*published))
    else:
        assert stores.seen(out) is None


@pytest.mark.parametrize("fault", [503, "lose the answer"])
def test_passing_errors_are_retried(stores, s3, network, fault):
    counter, issues = itertools.count(), [stores.issue(0), stores.issue(1)]
    stores.publish(s3, issues[0])

    def flaky(verb, path):
        conditional = verb == "PUT" and path.endswith((LOCK, f"{s3[5:]}/zarr.json"))
        return fault if conditional and next(counter) % 2 == 0 else None

    network.fault = flaky
    stores.publish(s3, issues[1])
    xr.testing.assert_equal(stores.seen(s3), stores.joined(*issues))
    assert place_at(s3).read(LOCK) is None


@pytest.mark.parametrize("fault", [lambda *_: 503, lambda *_: time.sleep(0.5)], ids=["503", "hang"])
def test_lasting_errors_mean_try_again(stores, s3, network, monkeypatch, fault):
    monkeypatch.setattr(s3_module, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(s3_module, "TIMEOUT_SECONDS", 0.1)
    network.fault = fault
    with pytest.raises(TryAgainError, match="a request to S3 kept failing"):
        stores.publish(s3, stores.issue(0))


def test_a_missing_bucket_is_named(stores, s3):
    with pytest.raises(InputError, match="no such bucket"):
        stores.publish("s3://absent/out.zarr", stores.issue(0))


def test_wrong_credentials_are_reported_but_not_shown(stores, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    for use in (lambda: stores.publish(s3, stores.issue(0)), lambda: xr.open_zarr(zarr_store(s3))):
        with pytest.raises(InputError, match=r"refused access \(SignatureDoesNotMatch\)") as error:
            use()
        assert os.environ["AWS_ACCESS_KEY_ID"] not in str(error.value)


def test_credentials_in_a_url_are_refused_but_not_shown():
    with pytest.raises(MixcastError, match=r"^s3://bucket/out: the URL holds credentials"):
        place_at("s3://key:secret@bucket/out")


def test_no_task_or_store_holds_a_credential(stores, s3):
    with forecast_store(s3) as store:
        travelling = pickle.dumps(
            (store.draft(stores.issue(0), {"node": 2}).writer, zarr_store(s3))
        )
        stored = b"".join(stores.contents(s3).values())
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in travelling + stored


def test_credentials_may_come_from_a_profile(stores, s3, monkeypatch):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    profile = "[grid]\n" + "".join(f"{name.lower()} = {os.environ[name]}\n" for name in names)
    for name in names:
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match="found no credentials"):
        stores.publish(s3, stores.issue(0))
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(profile)
    monkeypatch.setenv("AWS_PROFILE", "grid")
    stores.publish(s3, stores.issue(0))
    xr.testing.assert_equal(stores.seen(s3), stores.issue(0))
