"""prepare -> project -> infer -> mix -> calibrate: plain functions on NumPy blocks."""
