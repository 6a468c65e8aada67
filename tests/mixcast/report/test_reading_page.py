import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

PAGE = Path(__file__).parents[3] / "docs/reading.md"
CHECKS = """
import sys
assert not {"mixcast", "mixgp"} & sys.modules.keys()
assert fan.shape == (4, 3) and fan.notna().all(axis=None) and hubs.shape == (4, 1)
assert average[0] < average[1] and record["versions"]["mixcast"]
"""


def test_the_pages_code_runs_without_mixcast_or_a_warning(prices, forecast_of, tmp_path):
    weights = pd.DataFrame({"aggregate": "Hub", "output": ["B", "C"], "weight": 0.5})
    forecast_of(prices, samples=20, aggregates=weights, out=tmp_path / "forecast.zarr")
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    subprocess.run([sys.executable, "-W", "error", "-c", code + CHECKS], cwd=tmp_path, check=True)
