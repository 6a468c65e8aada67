import numpy as np
import pytest

from mixcast.stages.inputs import Known


@pytest.fixture(scope="session")
def make_known():
    def hourly(steps, span=0, covariates=None, holiday=None):
        """From midnight on a Monday, the first of January."""
        hours = np.arange(steps + span)
        return Known(
            hours,
            span,
            {"day": 24.0, "week": 168.0, "year": 8766.0},
            hours % 24 / 24,
            hours // 24 % 7,
            hours % 8766 / 8766,
            np.zeros(len(hours), bool) if holiday is None else holiday,
            np.empty((len(hours), 0)) if covariates is None else covariates,
        )

    return hourly
