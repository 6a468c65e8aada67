import textwrap

import pytest

from mixcast.sources.tables import read_tables


@pytest.fixture
def read(tmp_path):
    """Reads CSV text, or a list of its lines, into a frame of times by outputs."""

    def read(text, **options):
        text = textwrap.dedent(text).lstrip("\n") if isinstance(text, str) else "\n".join(text)
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        (values,) = read_tables(tmp_path / "table.csv", **options).values()
        return values.to_pandas()

    return read
