"""The peers' side of latents.py, which runs this file in their own environments."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Work = Callable[[], float]


def fastest(work: Work) -> tuple[float, float]:
    """The least CPU time, and the result, of runs that fill three seconds."""
    times: list[float] = []
    while sum(times[1:]) < 3 and sum(times) < 10 and len(times) < 100:
        start = time.process_time()
        value = work()
        times.append(time.process_time() - start)
    return min(times), float(value)


def compiled(log_density: Callable, *arguments: Any) -> Work:
    """The value and the gradient in the first argument, compiled ahead of the timing."""
    import jax

    both = jax.jit(jax.value_and_grad(log_density)).lower(*arguments).compile()
    return lambda: jax.block_until_ready(both(*arguments))[0]


def gpjax(case: str, x: Any, y: Any, basis: Any) -> Work:
    import equinox
    import gpjax as gpx
    import jax
    from gpjax.models.oilmm import create_oilmm, oilmm_mll
    from gpjax.parameters import NonNegativeReal, PositiveReal, Real

    (p, m), array = basis.shape, jax.numpy.asarray
    model = equinox.tree_at(
        lambda model: [
            getattr(model.mixing_matrix, name)
            for name in ("U_latent", "obs_noise_variance", "latent_noise_variance")
        ],
        create_oilmm(p, m, jax.random.key(0), gpx.kernels.Matern52(lengthscale=20.0)),
        [Real(array(basis)), PositiveReal(array(0.1)), NonNegativeReal(array([0.01] * m))],
    )
    parameters, rest = equinox.partition(model, equinox.is_inexact_array)

    def log_density(parameters: Any, x: Any, y: Any) -> Any:
        return oilmm_mll(equinox.combine(parameters, rest), gpx.Dataset(x[:, None], y))

    return compiled(log_density, parameters, x, y)


def tinygp(case: str, x: Any, y: Any, basis: Any = None, batch: bool = False) -> Work:
    import jax
    import jax.numpy as jnp
    from tinygp import GaussianProcess
    from tinygp.kernels import quasisep

    def one(kind: Any, theta: Any, x: Any, y: Any) -> Any:
        process = GaussianProcess(theta[0] * kind(theta[1]), x, diag=theta[2], assume_sorted=True)
        return process.log_probability(y)

    def oilmm(theta: Any, x: Any, y: Any) -> Any:
        matrix, latents, noise = theta
        series = y @ (orthonormal := jnp.linalg.qr(matrix)[0])

        def latent(own: Any, y: Any) -> Any:
            return one(quasisep.Matern52, own.at[2].add(noise), x, y)

        each = jax.vmap(latent) if batch else lambda *all: jax.lax.map(lambda a: latent(*a), all)
        rest = ((y - series @ orthonormal.T) ** 2).sum() / noise
        rest += (y.size - series.size) * jnp.log(2 * jnp.pi * noise)
        return each(latents, series.T).sum() - rest / 2

    def seasonal(theta: Any, x: Any, y: Any) -> Any:
        """A stand-in with 18 states: two trends, five daily harmonics and two weekly ones."""
        kernel = theta[0, 0] * quasisep.Matern32(theta[0, 1]) + theta[1, 0] * quasisep.Matern32(
            theta[1, 1]
        )
        for (size, length), period in zip(theta[2:], [24, 12, 8, 6, 4.8, 168, 84], strict=True):
            kernel += quasisep.Celerite(size, 0.0, 1 / length, 2 * jnp.pi / period)
        return GaussianProcess(kernel, x, diag=0.001, assume_sorted=True).log_probability(y)

    if case == "oilmm":
        return compiled(oilmm, (basis, np.tile([1.0, 20.0, 0.01], (basis.shape[1], 1)), 0.1), x, y)
    if case == "seasonal":
        return compiled(seasonal, np.array([[0.2, 35.0], [0.01, 3.5], *[[0.03, 500.0]] * 7]), x, y)
    kind = {"matern52": quasisep.Matern52, "matern32": quasisep.Matern32, "matern12": quasisep.Exp}
    return compiled(lambda *rest: one(kind[case], *rest), np.array([1.0, 20.0, 0.1]), x, y)


def tinygp_vmap(case: str, **arrays: Any) -> Work:
    """The latents stepped together, which needs them all to have the same kind of kernel."""
    return tinygp(case, batch=True, **arrays)


def celerite2(case: str, x: Any, y: Any) -> Work:
    from celerite2.jax import GaussianProcess, terms

    def log_density(theta: Any, x: Any, y: Any) -> Any:
        kernel = terms.RealTerm(a=theta[0], c=1 / theta[1])
        if case == "matern32":
            kernel = terms.Matern32Term(sigma=theta[0] ** 0.5, rho=theta[1])
        process = GaussianProcess(kernel)
        process.compute(x, diag=theta[2], check_sorted=False)
        return process.log_likelihood(y)

    return compiled(log_density, np.array([1.0, 20.0, 0.1]), x, y)


def gpytorch(case: str, x: Any, y: Any, start: Any) -> Work:
    """Exact solves and L-BFGS, as mixgp has, from the same start."""
    import gpytorch as gp
    import torch

    torch.set_default_dtype(torch.float64)
    (x, y, start), (p, m) = map(torch.tensor, (x, y, start)), start.shape

    def term(factor: Any, length: float, specific: float) -> Any:
        kernel = gp.kernels.MultitaskKernel(gp.kernels.RBFKernel(), p, rank=factor.shape[1])
        kernel.data_covar_module.lengthscale = length
        kernel.task_covar_module.covar_factor.data = factor.clone()
        kernel.task_covar_module.var = torch.full((p,), specific or 1e-12)
        kernel.task_covar_module.raw_var.requires_grad_(specific > 0)
        return kernel

    class Model(gp.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(
                x, y, gp.likelihoods.MultitaskGaussianLikelihood(p, has_global_noise=False)
            )
            self.likelihood.task_noises = torch.ones(p)
            self.kernel = term(start, 1.0, 0.1)
            if case == "ilmm-fit":
                parts = (term(start[:, [i]], 2.0 ** (i - 1), 0.0) for i in range(m))
                self.kernel = gp.kernels.AdditiveKernel(*parts)

        def forward(self, x: Any) -> Any:
            return gp.distributions.MultitaskMultivariateNormal(
                torch.zeros(len(x), p), self.kernel(x)
            )

    def fit() -> float:
        model = Model()
        evidence = gp.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        free = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.LBFGS(free, max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Any:
            optimiser.zero_grad()
            (value := -evidence(model(x), y)).backward()
            return value.detach()

        # A Kronecker product takes its exact path, by eigenvalues, only past this size.
        with gp.settings.max_cholesky_size(10**6 if case == "ilmm-fit" else 800):
            optimiser.step(loss)
            return -float(loss()) * y.numel()

    return fit


if __name__ == "__main__":
    peer, case, data = sys.argv[1:]
    if peer != "gpytorch":
        import jax

        jax.config.update("jax_enable_x64", True)
    print(json.dumps(fastest(globals()[peer](case, **np.load(data)))))
