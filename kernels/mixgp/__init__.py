"""Gaussian processes with many outputs. NumPy arrays go in and come out."""

from mixgp.covariance.kernel import Constant, Kernel, Product, Stationary, Sum
from mixgp.covariance.parameters import (
    Parameter,
    Parametrised,
    bounded,
    fixed,
    free,
    positive,
    real,
)
from mixgp.covariance.periodic import Cosine, Periodic
from mixgp.covariance.radial import EQ, Matern12, Matern32, Matern52, Radial, RationalQuadratic
from mixgp.covariance.simple import Linear, White
from mixgp.covariance.text import parse_kernel
from mixgp.decoupled.coupled import Coupled
from mixgp.decoupled.results import LatentPosterior, Mixed, Summary
from mixgp.decoupled.steps import Decoupling
from mixgp.inference.bayesian import BayesianMixing, MixingPosterior
from mixgp.inference.diagnostics import effective_sample_size, r_hat
from mixgp.inference.forecasting import fit_forecasts
from mixgp.inference.generalised import GeneralisedGP
from mixgp.inference.likelihoods import (
    Bernoulli,
    Categorical,
    Gaussian,
    Likelihood,
    Poisson,
    StudentT,
)
from mixgp.inference.optimise import maximise
from mixgp.inference.priors import GaussianPrior, SparsePrior
from mixgp.means import LinearMean, Mean
from mixgp.multioutput.bases import Harmonics, Modes
from mixgp.multioutput.filters import Filter, Lags, Relaxation, Smoothing
from mixgp.multioutput.hierarchy import DynamicMixing
from mixgp.multioutput.mixing import LMC, Independent, Kronecker, Mixing
from mixgp.multioutput.orthogonal import Orthogonal, principal_components
from mixgp.multioutput.pairs import Grid, Pairs, gather
from mixgp.multioutput.separable import Coregion, OnCoordinates, Separable
from mixgp.multioutput.slfm import SLFM
from mixgp.multioutput.unmixing import Unmixing
from mixgp.multioutput.views import MatrixValued, matrix_valued
from mixgp.process import GP
from mixgp.series import Predictor, draw, fit_kernel, log_density, predictor, scaled
from mixgp.solvers import factorise
from mixgp.solvers.base import Score, Solver
from mixgp.solvers.dense import Dense
from mixgp.solvers.inducing import Inducing
from mixgp.solvers.statespace import StateSpace
from mixgp.solvers.toeplitz import Toeplitz

__all__ = [
    "EQ",
    "GP",
    "LMC",
    "SLFM",
    "BayesianMixing",
    "Bernoulli",
    "Categorical",
    "Constant",
    "Coregion",
    "Cosine",
    "Coupled",
    "Decoupling",
    "Dense",
    "DynamicMixing",
    "Filter",
    "Gaussian",
    "GaussianPrior",
    "GeneralisedGP",
    "Grid",
    "Harmonics",
    "Independent",
    "Inducing",
    "Kernel",
    "Kronecker",
    "Lags",
    "LatentPosterior",
    "Likelihood",
    "Linear",
    "LinearMean",
    "Matern12",
    "Matern32",
    "Matern52",
    "MatrixValued",
    "Mean",
    "Mixed",
    "Mixing",
    "MixingPosterior",
    "Modes",
    "OnCoordinates",
    "Orthogonal",
    "Pairs",
    "Parameter",
    "Parametrised",
    "Periodic",
    "Poisson",
    "Predictor",
    "Product",
    "Radial",
    "RationalQuadratic",
    "Relaxation",
    "Score",
    "Separable",
    "Smoothing",
    "Solver",
    "SparsePrior",
    "StateSpace",
    "Stationary",
    "StudentT",
    "Sum",
    "Summary",
    "Toeplitz",
    "Unmixing",
    "White",
    "bounded",
    "draw",
    "effective_sample_size",
    "factorise",
    "fit_forecasts",
    "fit_kernel",
    "fixed",
    "free",
    "gather",
    "log_density",
    "matrix_valued",
    "maximise",
    "parse_kernel",
    "positive",
    "predictor",
    "principal_components",
    "r_hat",
    "real",
    "scaled",
]
