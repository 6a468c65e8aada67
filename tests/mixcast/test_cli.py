import json
import subprocess
import sys

import xarray as xr

QUICK = ["--horizon", "6h", "--latents", "2", "--plain", "--context", "4d"]


def test_help_and_mistakes_in_settings_import_nothing_heavy():
    script = "import sys, mixcast.cli; print({'numpy', 'xarray', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_help_teaches_by_example(command):
    result = command("forecast", "--help")
    assert result.returncode == 0
    assert "Example: mixcast forecast" in result.stdout


def test_a_local_cluster_and_this_process_publish_the_same_numbers(command, load, tmp_path):
    load.to_netcdf(tmp_path / "load.nc")
    for cluster in ("none", "local"):
        flags = ["--cluster", cluster, "--out", cluster, "--samples", 2, "--log-format", "json"]
        result = command("forecast", "load.nc", "--horizon", "6h", *flags)
        assert result.stdout == f"{cluster}: issue 2024-01-21T23:00Z, 6 outputs, 6 leads\n"
        assert "infer" in [json.loads(line).get("stage") for line in result.stderr.splitlines()]
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "none"), xr.open_zarr(tmp_path / "local"))


def test_bad_input_exits_2_with_one_line_and_touches_nothing(command, load, tmp_path, snapshot):
    load.to_netcdf(tmp_path / "load.nc")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "keep.txt").write_text("precious")
    before = snapshot(tmp_path)
    for arguments, cause in [
        (["absent.nc", "--out", "out"], "absent.nc"),
        (["load.nc", "--out", "notes"], "notes"),
        (["load.nc"], "--out"),
    ]:
        result = command("forecast", *arguments, *QUICK)
        assert (result.returncode, result.stdout) == (2, "")
        assert len(result.stderr.splitlines()) == 1
        assert cause in result.stderr
    assert snapshot(tmp_path) == before


def test_stale_input_exits_75(command, load, tmp_path):
    load.to_netcdf(tmp_path / "load.nc")
    assert (
        command("forecast", "load.nc", "--out", "out", "--max-age", "2h", *QUICK).returncode == 75
    )


def test_a_backtest_prints_its_scores_beside_the_naive_ones(command, load, tmp_path):
    load.to_netcdf(tmp_path / "load.nc")
    lines = command("backtest", "load.nc", "--out", "out", *QUICK).stdout.splitlines()
    assert {"crps", "mae", "rmse", "coverage", "naive_mae"} < set(lines[1].split())
    assert [line.split()[0] for line in lines[2:9]] == [*"123456", "all"]


def test_the_demo_scores_its_forecast_and_says_where_it_is(command, tmp_path):
    result = command("demo", "here")
    assert result.returncode == 0, result.stderr
    assert "CRPS" in result.stdout
    assert xr.open_zarr(tmp_path / "here/forecast.zarr").forecast_mean.notnull().all()
    assert (tmp_path / "here/report.html").exists()


def test_a_mistaken_setting_is_logged_as_json_when_asked(command):
    done = command("forecast", "a.nc", "--latents", "many", "--log-format", "json")
    assert (done.returncode, json.loads(done.stderr)["level"]) == (2, "error")
