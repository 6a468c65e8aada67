"""The code in the tutorial, and in the table of published models."""

import re
from pathlib import Path

import numpy as np
import pytest

import mixgp

DOCS = Path(__file__).parents[2] / "docs"
HIERARCHY = (DOCS / "hierarchy.md").read_text(encoding="utf-8")
MODELS = dict(re.findall(r"^\|[^|]+\| ([^|]+ \d{4}\)) \| `([^`]+)` \|", HIERARCHY, re.MULTILINE))


def run(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    return names


def test_the_tutorial_runs_and_what_it_asserts_holds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run((DOCS / "tutorial.md").read_text(encoding="utf-8"))
    assert {path.name for path in tmp_path.iterdir()} == {"river.png", "outputs.png"}


def test_the_table_has_every_model():
    assert len(MODELS) == 21


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model_learns_from_its_own_draws(name):
    names = run(HIERARCHY)
    model, t = eval(MODELS[name], names), names["t"]
    process = model if isinstance(model, mixgp.GP) else model.process
    y = process.sample(t, seed=0, noisy=True)[..., 0]
    if model is process:
        posteriors = [model.fit(t, y, iterations=5).condition(t, y)]
        assert posteriors[0].prior.log_density(t, y) > model.log_density(t, y)
    else:
        posteriors = [model.variational(t, y, 8, 30, seed=0), model.mcmc(t, y, 8, 30, 1, seed=0)]
    for posterior in posteriors:
        assert np.mean((posterior.mean(t) - y) ** 2) < 0.5 * np.mean(y**2)
