import pytest

from mixcast import InputError
from mixcast.jobfile import resolve

JOB = """
horizon = "48h"
out = "forecast.zarr"
model = "s3://bucket/model.zarr"
quantiles = [0.9, 0.1]
cluster = "clusters/slurm.toml"
timezone = "Europe/Berlin"

[source]
path = "data/*.csv"
timezone = "UTC"

[[covariates]]
path = "../weather.nc"
variable = "temperature"
"""


@pytest.fixture
def job(tmp_path):
    def write(text=JOB):
        (tmp_path / "job.toml").write_text(text, encoding="utf-8-sig")
        return tmp_path / "job.toml"

    return write


def test_paths_are_relative_to_the_file_and_each_source_has_its_own_zone(job, tmp_path):
    source, settings = resolve("forecast", job(), {})
    assert (source.path, source.timezone) == (f"{tmp_path}/data/*.csv", "UTC")
    assert settings.covariates[0].path == f"{tmp_path}/../weather.nc"
    assert settings.cluster == f"{tmp_path}/clusters/slurm.toml"
    assert (settings.model, settings.quantiles) == ("s3://bucket/model.zarr", (0.1, 0.9))


def test_a_flag_overrides_the_file(job):
    _, settings = resolve("forecast", job(), {"horizon": "6", "out": "here.zarr", "at": None})
    assert (settings.horizon, settings.out) == ("6", "here.zarr")


def test_one_file_serves_fit_and_status(job, tmp_path):
    assert resolve("fit", job(), {})[1].out == "s3://bucket/model.zarr"
    assert resolve("status", job(), {})[0] == f"{tmp_path}/forecast.zarr"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            'source = "a"\nhorizn = 3',
            "job.toml: there is no setting 'horizn'. Did you mean 'horizon'",
        ),
        ('[source]\npath = "a"\ntimezon = "UTC"', "Did you mean 'timezone'"),
        ('source = "a"\nlatents = "many"', "job.toml: latents cannot be 'many'"),
        ('source = "a"\n[[covariates]]\nvariable = "t"', "path ="),
        ("horizon = 3", "source ="),
        ("horizon = 48h", "line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(job, text, cause):
    with pytest.raises(InputError, match=cause):
        resolve("forecast", job(text), {})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sample": 3}, "Did you mean 'samples'"),
        ({"quantiles": "10,50"}, "between 0 and 1"),
        ({"timezone": "Berlin"}, "IANA"),
        ({"bounds": "1,0"}, "lower limit"),
        ({"bounds": "1"}, "two limits"),
        ({"workers": 0}, "--workers cannot be 0"),
    ],
)
def test_a_mistaken_keyword_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        resolve("forecast", "data.nc", given)


@pytest.mark.parametrize("verb", ["backtest", "fill", "ingest"])
def test_nothing_else_is_written_where_a_schedule_publishes(job, verb):
    assert resolve(verb, job(), {})[1].out is None
    assert resolve(verb, job('source = "a"\nout = "s3://b/c"'), {})[1].out == "s3://b/c"


def test_a_reading_flag_overrides_the_sources_own_table(job):
    text = '[source]\npath = "a.xlsx"\nsheet = "2023"\ntimezone = "UTC"'
    source, _ = resolve("forecast", job(text), {"sheet": "2024", "timezone": "Asia/Tokyo"})
    assert (source.sheet, source.timezone) == ("2024", "UTC")
