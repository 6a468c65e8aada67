import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from mixcast.errors import InputError
from mixcast.sources import Outputs
from mixcast.sources.aggregates import open_aggregates

NODES = Outputs(xr.Dataset(coords={"node": ["NA", "007", "Zürich"]}), {"node": 2})
GRID = Outputs(
    xr.Dataset(coords={"lat": np.float32([0.1, 0.2]), "lon": [5, 6, 7]}), {"lat": 2, "lon": 2}
)


@pytest.fixture
def from_text(tmp_path):
    def opened(text, outputs=NODES):
        (tmp_path / "zones.csv").write_text(text)
        return open_aggregates(tmp_path / "zones.csv", outputs)

    return opened


@pytest.mark.parametrize(
    "text",
    [
        "aggregate,output,weight\nspread,NA,1.5\nspread,Zürich,-1\n01,007,2\n01,NA,0\n",
        "Weight;Node;Aggregate;note\n1,5; NA ;spread;\n\n-1;Zürich;spread;x\n2;007;01;\n",
    ],
)
def test_labels_stay_text_and_blocks_get_their_own_columns(from_text, text):
    aggregates = from_text(text)
    assert aggregates.labels == ("spread", "01")
    blocks = [aggregates.for_block(block) for block in NODES.blocks]
    assert [block.toarray().tolist() for block in blocks] == [[[1.5, 0], [0, 2]], [[-1], [0]]]
    assert aggregates.weights.nnz == 3


def test_without_a_weight_column_members_are_summed(from_text):
    assert from_text("aggregate,output\nall,NA\nall,007\n").weights.toarray().tolist() == [
        [1, 1, 0]
    ]


def test_a_mixing_table_calls_its_rows_latents(from_text):
    assert from_text("latent,output,weight\nhub,NA,2\n").labels == ("hub",)


def test_a_grid_takes_a_column_for_each_dimension(from_text):
    aggregates = from_text("aggregate,lat,lon,weight\na,0.2,6,3\na,0.10,7.0,4\n", GRID)
    assert aggregates.weights.toarray().tolist() == [[0, 0, 4, 0, 3, 0]]
    assert aggregates.for_block(GRID.blocks[1]).toarray().tolist() == [[4, 0]]


def test_a_data_frames_integers_match_text_labels():
    outputs = Outputs(xr.Dataset(coords={"zone": ["1", "2"]}), {"zone": 2})
    table = pd.DataFrame({"aggregate": [9], "output": [2], "weight": [0.5]})
    assert open_aggregates(table, outputs).weights.toarray().tolist() == [[0, 0.5]]


def test_a_netcdf_of_weights_in_any_order(tmp_path):
    coords = {"lon": [7, 5, 99], "region": ["a", "b"], "lat": [0.2, 0.1]}
    weights = xr.DataArray(np.arange(12.0).reshape(3, 2, 2), coords, name="w")
    weights.where(weights.lon != 99).to_netcdf(tmp_path / "w.nc")
    aggregates = open_aggregates(tmp_path / "w.nc", GRID)
    assert aggregates.labels == ("a", "b")
    assert_array_equal(aggregates.weights.toarray(), [[5, 0, 1, 4, 0, 0], [7, 0, 3, 6, 0, 2]])
    with pytest.raises(InputError, match="'99' is not a label of lon"):
        open_aggregates(weights, GRID)
    with pytest.raises(InputError, match=r"weights on \(aggregate, node\)"):
        open_aggregates(weights, NODES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("aggregate,output,weight\na,Zurich,1\n", "'Zurich' is not .* Did you mean 'Zürich'"),
        ("aggregate,output,weight\na,NA,1\na,NA,1\n", "lists NA twice"),
        ("aggregate,output,weight\na,NA,1\na,007,\n", "row 2 has no weight"),
        ("aggregate,output,weight\na,NA,1\n,007,1\n", "row 2 has no aggregate"),
        ("aggregate,output,weight\na,NA,heavy\n", "heavy"),
        ("aggregate,output,weight\na,NA,1\nA.,007,1\n", "spelt two ways"),
        ("aggregate,output,weight\na,NA,0\n", "only zero weights"),
        ("aggregate,output,wieght\na,NA,2\n", "needs a header"),
        ("aggregate,output,weight\n", ""),
    ],
)
def test_tables_that_are_refused(from_text, text, message):
    with pytest.raises(InputError, match=f"zones.csv.*{message}"):
        from_text(text)
