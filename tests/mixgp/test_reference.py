import re
from pathlib import Path

import numpy as np


def test_the_examples_in_the_reference_run():
    page = (Path(__file__).parents[2] / "docs" / "mixgp.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    hidden = 2 * np.sin(names["x"][40:]) + 0.1 * names["x"][40:]
    assert np.corrcoef(names["mean"][40:, 1], hidden)[0, 1] > 0.9
