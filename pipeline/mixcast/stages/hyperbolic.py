"""sinh and its inverse, from exp and log. NumPy's own are ten times slower without AVX-512.

Near zero their error is absolute, not relative, which is enough for standardised values.
"""

import numpy as np
from numpy.typing import NDArray

_FARTHEST = 30.0  # keeps sinh finite
_LARGEST = 1e18  # its square is finite in single precision


def sinh(values: NDArray) -> NDArray:
    growing = np.clip(values, -_FARTHEST, _FARTHEST)
    np.exp(growing, out=growing)
    growing -= 1 / growing
    growing /= 2
    return growing


def arcsinh(values: NDArray) -> NDArray:
    size = np.abs(values)
    size.clip(0, _LARGEST, out=size)
    root = size * size
    root += 1
    size += np.sqrt(root, out=root)
    return np.copysign(np.log(size, out=size), values, out=size)
