import io
import subprocess
import sys

import numpy as np
import pytest

import mixgp as mg
from mixgp import plots

X = np.linspace(0, 5, 12)
PRIOR = mg.GP(mg.Mixing([[1.0], [-2.0]], [mg.EQ()]), 0.1)
Y = PRIOR.sample(X, seed=0, noisy=True)[..., 0]
PROCESSES = {
    "one output": (lambda: mg.GP(mg.EQ()), 1),
    "a posterior": (lambda: PRIOR.condition(X, Y), 2),
    "counts": (lambda: mg.GeneralisedGP(mg.GP(PRIOR.kernel), mg.Poisson()), 2),
    "a mixing with a prior": (lambda: mg.BayesianMixing(PRIOR).variational(X, Y, 10, seed=0), 2),
}


@pytest.mark.parametrize("name", PROCESSES)
def test_any_process_has_a_panel_for_each_output_and_a_covariance(name):
    process, outputs = PROCESSES[name][0](), PROCESSES[name][1]
    assert [len(panel.lines) for panel in plots.bands(process, X).axes] == [3 + 1] * outputs
    image = plots.output_covariance(process, [1.0], correlation=True).axes[0].images[0]
    assert np.allclose(image.get_array().diagonal(), np.ones(outputs))


def test_the_band_is_the_stated_interval_of_the_chosen_output():
    (panel,) = plots.bands(PRIOR, X[::-1], (X, Y), outputs=[1], samples=0, noisy=True).axes
    assert np.allclose(np.abs(panel.collections[0].get_paths()[0].vertices[:, 1]), 3.9686, 1e-4)
    assert np.array_equal(panel.lines[-1].get_ydata(), Y[:, 1])


def test_the_covariance_is_that_between_outputs():
    image = plots.output_covariance(PRIOR, X).axes[0].images[0]
    assert np.allclose(image.get_array(), [[1, -2], [-2, 4]])


def test_names_stay_text():
    for plot in plots.bands, plots.output_covariance:
        page = io.BytesIO()
        plot(PRIOR, X, names=[r"$\x$", "b"]).savefig(page, format="svg")
        assert rb"$\x$" in page.getvalue()


def test_bands_refuse_inputs_of_two_dimensions():
    with pytest.raises(ValueError, match="one dimension"):
        plots.bands(PRIOR, np.c_[X, X])


def test_importing_plots_does_not_import_matplotlib():
    code = "import sys, mixgp.plots; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
