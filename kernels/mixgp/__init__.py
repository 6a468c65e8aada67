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
from mixgp.decoupled.results import LatentPosterior, Mixed, Summary
from mixgp.decoupled.steps import Decoupling
from mixgp.inference.optimise import maximise
from mixgp.multioutput.pairs import Grid, Pairs
from mixgp.series import Predictor, draw, fit_kernel, log_density, predictor, scaled

__all__ = [
    "EQ",
    "Constant",
    "Cosine",
    "Decoupling",
    "Grid",
    "Kernel",
    "LatentPosterior",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Mixed",
    "Pairs",
    "Parameter",
    "Parametrised",
    "Periodic",
    "Predictor",
    "Product",
    "Radial",
    "RationalQuadratic",
    "Stationary",
    "Sum",
    "Summary",
    "White",
    "bounded",
    "draw",
    "fit_kernel",
    "fixed",
    "free",
    "log_density",
    "maximise",
    "parse_kernel",
    "positive",
    "predictor",
    "real",
    "scaled",
]
