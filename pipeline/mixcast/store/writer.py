"""What a worker needs in order to write its own block of outputs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from mixcast.store.arrays import Array, Region, chunk_key
from mixcast.store.publish import Stage


@dataclass(frozen=True)
class Writer:
    """Holds a URL and some shapes, so its size does not depend on the number of outputs."""

    stage: Stage
    # For each name, the dimensions and sizes of what is to be written, which the array may exceed.
    sizes: dict[str, dict[str, int]]
    prefix: str = ""
    first_issue: int = 0

    @classmethod
    def onto(
        cls, stage: Stage, sizes: dict[str, dict[str, int]], prefix: str = "", first_issue: int = 0
    ) -> "Writer":
        arrays = {prefix + name: stage.arrays[prefix + name] for name in sizes}
        return cls(Stage(stage.place, arrays), sizes, prefix, first_issue)

    def write(self, issue: int | None, region: Region, values: Mapping[str, np.ndarray]) -> None:
        """Write one block of one issue, or of all of them. Its outputs may be on one axis."""
        for name, block in values.items():
            spans = {
                dim: range(size)[region.get(dim, slice(None))]
                for dim, size in self.sizes[name].items()
            }
            shape = [len(span) for span in spans.values()]
            starts = {dim: span.start for dim, span in spans.items()}
            if "init_time" in starts:
                starts["init_time"] = self.first_issue + (issue or 0)
            if issue is not None:
                shape[0], block = 1, np.asarray(block)[None]
            _check_shape(name, np.shape(block), dict(zip(spans, shape, strict=True)), region)
            self.stage.put(self.prefix + name, np.reshape(block, shape), starts)

    def keys(self, names: Iterable[str]) -> list[str]:
        """Every chunk that these variables consist of."""
        return [
            chunk_key(self.prefix + name, cell)
            for name in names
            for cell in self._array(name).cells(self._whole(name))
        ]

    def _array(self, name: str) -> Array:
        return self.stage.arrays[self.prefix + name]

    def _whole(self, name: str) -> Region:
        starts = {"init_time": self.first_issue}
        return {
            dim: slice(starts.get(dim, 0), starts.get(dim, 0) + size)
            for dim, size in self.sizes[name].items()
        }


def _check_shape(name: str, shape: tuple[int, ...], sizes: dict[str, int], region: Region) -> None:
    """Refuse a transposed block, which reshaping alone would scramble."""
    first = next((dim for dim in sizes if dim in region), None)
    outputs = math.prod(size for dim, size in sizes.items() if dim in region)
    flat = [
        outputs if dim == first else size
        for dim, size in sizes.items()
        if dim == first or dim not in region
    ]
    if [n for n in shape if n != 1] not in (
        [n for n in option if n != 1] for option in (sizes.values(), flat)
    ):
        raise ValueError(f"a block of {name} has the shape {shape}, and should have {sizes}")


def arrays_like(dataset: xr.Dataset, chunks: Mapping[str, int]) -> dict[str, Array]:
    """An array for each variable, naming its coordinates so that readers know them for such."""
    arrays = {}
    for name, variable in dataset.variables.items():
        array = arrays[str(name)] = Array.like(variable, chunks, str(name))
        if name in dataset.data_vars:
            others = [str(other) for other in dataset[name].coords if other not in dataset.dims]
            array.attrs.update({"coordinates": " ".join(others)} if others else {})
    return arrays
