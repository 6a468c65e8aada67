"""Quick versions of benchmarks/corners.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

script = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/corners.py"))
CORNERS = script.corners()


def recovered(name):
    found = dict(script.recover(CORNERS[name], draws=100))
    return found.pop("ILMM"), found


def test_the_ilmm_recovers_constant_weights():
    assert recovered("constant weights")[0]["H"] < 0.15


def test_smoothing_recovers_a_delay():
    ilmm, found = recovered("a delay")
    delay = found["fitted"]["delay"]
    assert np.allclose(delay - delay[0], [0, 4, -2], atol=0.4)
    assert found["fitted"]["hidden"] < ilmm["hidden"] / 3


def test_the_latent_force_recovers_slow_responses():
    ilmm, found = recovered("a slow response")
    assert np.allclose(found["fitted"]["rate"][1:], [0.15, 0.5], rtol=0.3)
    assert found["fitted"]["hidden"] < ilmm["hidden"] / 3


@pytest.mark.parametrize("name", list(CORNERS)[3:])
def test_a_corner_recovers_the_mixing_that_the_ilmm_cannot(name):
    ilmm, found = recovered(name)
    for method in found.values():
        assert method["H"] < min(0.2, ilmm["H"] / 3)
        assert method["hidden"] < 0.25


@pytest.mark.parametrize("prior", ["gaussian", "sparse", "process"])
def test_the_sampler_is_calibrated(prior):
    assert script.uniformity(script.ranks(prior, runs=100, thin=4)).min() > 0.002


def test_calibration_notices_a_wrong_prior():
    found = script.ranks("gaussian", runs=50, thin=2, assumed_variance=3.0)
    assert script.uniformity(found).min() < 0.002
