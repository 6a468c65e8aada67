import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("quick", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Tests run a process a core, so more threads would only fight each other."""
    import scipy.linalg  # noqa: F401  (a BLAS must be loaded before it can be limited)

    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def real_data():
    if "MIXCAST_DATA" not in os.environ:
        pytest.skip("MIXCAST_DATA does not name a folder of real data")
    return Path(os.environ["MIXCAST_DATA"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every service and has the real data, so a skip there hides a fault."""
    report = yield
    if report.skipped and os.environ.get("CI") and "MIXCAST_DATA" in os.environ:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
