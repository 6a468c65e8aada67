"""Compile recursions with numba. Import this, and its users, only where they are needed."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the installation nor the home directory is writable
        return numba.njit(**_OPTIONS)(function)


inlined = numba.njit(forceinline=True, **_OPTIONS)
