"""Scalar kernels, their algebra and their parameters."""
