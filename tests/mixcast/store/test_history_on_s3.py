import pandas as pd

import mixcast
from mixcast.store.places import place_at


def test_tables_in_a_bucket_become_a_history_there_and_come_back(s3, tmp_path):
    for day in (1, 2):
        place_at(f"{s3}/in").write(f"{day}.csv", f"date,a\n2024-01-0{day},{day}.5\n".encode())
    mixcast.ingest(f"{s3}/in/2.csv", out=f"{s3}/history.zarr")
    assert mixcast.ingest(f"{s3}/in/*.csv", out=f"{s3}/history.zarr").new_values == 1
    mixcast.export(f"{s3}/history.zarr", out=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").value.tolist() == [1.5, 2.5]
