"""Fitting, and inference where it has no closed form."""
