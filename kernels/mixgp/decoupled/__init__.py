"""Exact inference for many outputs, a block of them at a time. Start at `steps.py`.

With an orthonormal basis U, latent kernels k_i and a private kernel k_e, the covariance is

    K = sum_i (u_i u_i') (x) k_i + (I - U U') (x) k_e,

and the precision Q has the same form in the scalar precisions Q_i and Q_e.
"""
