"""Pairs of an input and an output, kernels on them, and the mixing models."""
