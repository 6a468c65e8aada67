"""Log densities, gradients and fits beside GPJax, tinygp, celerite2 and GPyTorch.

    python benchmarks/latents.py --jax JAX_ENV/bin/python --torch TORCH_ENV/bin/python

The first environment needs `gpjax tinygp celerite2`, and the second `gpytorch`. Without one, its
peers are left out. Both sides get the same data and model, in float64 on one core, and each time is
the least CPU time of several runs, after any compiling. Log densities are printed to compare.
"""

import argparse
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from latents_peers import fastest
from threadpoolctl import threadpool_limits

from mixgp import (
    EQ,
    GP,
    Coregion,
    Matern12,
    Matern32,
    Matern52,
    Mixing,
    Orthogonal,
    Periodic,
    Separable,
    White,
)

SEASONAL = (
    0.2 * Matern12(500.0)
    + 0.05 * Matern32(35.0)
    + 0.01 * Matern32(3.5)
    + 0.2 * Periodic(24.0, 1.0) * Matern12(1500.0)
    + 0.05 * Periodic(24.0, 1.5) * Matern32(35.0)
    + 0.005 * Periodic(24.0, 0.3) * Matern12(200.0)
    + 0.05 * Periodic(168.0, 0.3) * Matern12(3000.0)
    + 0.001 * Periodic(168.0, 0.03) * Matern12(3000.0)
    + 0.001 * White()
)


def gradient_case(process: GP, x: np.ndarray, **more: np.ndarray) -> tuple:
    y = process.sample(x, seed=0, noisy=True)[..., 0]
    return lambda: process.gradient(x, y)[0], {"x": x, "y": y, **more}


def oilmm() -> tuple:
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((200, 25)))[0]
    latents = [1.0 * Matern52(20.0) + 0.01 * White() for _ in range(25)]
    return gradient_case(GP(Orthogonal(basis, latents), 0.1), np.arange(1500.0), basis=basis)


def long_latent(kind: type) -> tuple:
    x = np.cumsum(np.random.default_rng(0).exponential(size=100_000))
    return gradient_case(GP(1.0 * kind(20.0), 0.1), x)


def seasonal() -> tuple:
    return gradient_case(GP(SEASONAL), np.arange(8760.0))


def fit_case(separable: bool, x: np.ndarray) -> tuple:
    """Ten outputs with a noise each, from a random start. The result is the final log density."""
    rng, p, m = np.random.default_rng(0), 10, 3
    truth, start = rng.standard_normal((2, p, m))

    def process(matrix: np.ndarray, lengths: list[float], noise: np.ndarray) -> GP:
        if separable:
            return GP(Separable(Coregion(matrix, np.full(p, 0.1)), EQ(lengths[1])), noise)
        return GP(Mixing(matrix, [EQ(length) for length in lengths]), noise)

    y = process(truth, [0.3, 1.5, 3.0], rng.uniform(0.05, 0.3, p)).sample(x, seed=0, noisy=True)
    y, prior = y[..., 0], process(start, [0.5, 1.0, 2.0], np.ones(p))
    return lambda: prior.fit(x, y).log_density(x, y), {"x": x, "y": y, "start": start}


PLACES = np.random.default_rng(1).uniform(0, 10, (400, 2))
CASES = {
    "oilmm": (oilmm, "jax", ["gpjax", "tinygp", "tinygp_vmap"]),
    "matern52": (partial(long_latent, Matern52), "jax", ["tinygp"]),
    "matern32": (partial(long_latent, Matern32), "jax", ["tinygp", "celerite2"]),
    "matern12": (partial(long_latent, Matern12), "jax", ["tinygp", "celerite2"]),
    "seasonal": (seasonal, "jax", ["tinygp"]),
    "ilmm-fit": (partial(fit_case, False, PLACES[:120, :1]), "torch", ["gpytorch"]),
    "separable-time": (
        partial(fit_case, True, np.arange(400.0)[:, None] / 8),
        "torch",
        ["gpytorch"],
    ),
    "separable-plane": (partial(fit_case, True, PLACES), "torch", ["gpytorch"]),
}


def run_peer(python: Path, peer: str, case: str, arrays: dict) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder) / "data.npz", **arrays)
        line = [python, Path(__file__).with_name("latents_peers.py"), peer, case, data]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(line, stdout=subprocess.PIPE, check=True, env=one_thread)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--jax", type=Path, help="a Python with gpjax, tinygp and celerite2")
    parser.add_argument("--torch", type=Path, help="a Python with gpytorch")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):  # the peers inherit it, and JAX obeys nothing else
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"{'case':16} {'library':12} {'ms':>10} {'/ mixgp':>8} {'log density':>16}")
    for case in arguments.cases:
        build, environment, peers = CASES[case]
        with threadpool_limits(1):
            work, arrays = build()
            results = {"mixgp": fastest(work)}
        if python := getattr(arguments, environment):
            results |= {peer: run_peer(python, peer, case, arrays) for peer in peers}
        for library, (seconds, value) in results.items():
            ratio = seconds / results["mixgp"][0]
            print(
                f"{case:16} {library:12} {1e3 * seconds:10.1f} {ratio:8.1f} {value:16.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
