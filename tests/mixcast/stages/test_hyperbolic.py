import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixcast.stages.hyperbolic import arcsinh, sinh


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(value=st.floats(-1e12, 1e12))
def test_they_agree_with_numpy(dtype, value):
    values = np.array([value, 0, np.nan], dtype)
    angles, rounding = np.arcsinh(values), 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(arcsinh(values), angles, rounding, rounding)
    np.testing.assert_allclose(sinh(angles), np.sinh(angles), rounding, rounding)
    assert arcsinh(values).dtype == sinh(angles).dtype == dtype
