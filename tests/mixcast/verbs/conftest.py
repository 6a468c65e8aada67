import numpy as np
import pytest
import xarray as xr


@pytest.fixture(scope="session")
def vintages():
    def of(series):
        """Perfect forecasts of hourly data, made every three hours for the next twelve."""
        made, leads = np.arange(0, len(series) - 12, 3), np.arange(1, 13)
        coords = {"init_time": series.time.values[made], "lead_time": leads.astype("m8[h]")}
        return xr.DataArray(series.values[made[:, None] + leads], coords, name="heat")

    return of
