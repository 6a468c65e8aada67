"""A fitted model: what all outputs share, and where each output's own state is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from dask import delayed
from dask.delayed import Delayed
from numpy.typing import NDArray

import mixgp
from mixcast.errors import InputError
from mixcast.sources import Clock, Outputs, Stamp
from mixcast.sources.outputs import find_labels
from mixcast.stages.calibrate import Calibration
from mixcast.stages.coupled import unmixing_from_json, unmixing_to_json
from mixcast.stages.infer import Process
from mixcast.stages.inputs import State
from mixcast.stages.prepare import Recipe
from mixcast.store.models import SavedModel
from mixcast.store.schema import placeholder
from mixcast.tasks import assemble, constant


@dataclass(frozen=True)
class About:
    """How a model came to be. It is recorded with every issue."""

    id: str  # the same for the same data and settings
    init_time: str
    first_step: int
    horizon: int
    span: int  # the most steps after an origin that the horizon can reach
    context: int
    negative: bool  # whether any output ever was
    variable: str
    units: str
    covariates: list[str]
    mixing: str | None  # identifies one that was given
    settings: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Model:
    about: About
    clock: Clock
    recipe: Recipe
    rotation: NDArray
    process: Process
    calibration: Calibration
    outputs: Outputs
    states: Any = field(default=None)  # has read(region) -> State

    @property
    def init_time(self) -> Stamp:
        return self.clock.parse_time(self.about.init_time)

    def choices(self) -> dict[str, Any]:
        process = {"family": self.about.settings["family"], "latents": len(self.process.latents)}
        return process | self.recipe.choices() | self.calibration.choices()

    def __repr__(self) -> str:
        choices = ", ".join(f"{key} {value}" for key, value in self.choices().items())
        about = self.about
        return f"model {about.id} of {self.outputs.size:,} outputs at {about.init_time}: {choices}"

    def bounds(self, negative_since: bool = False) -> tuple[float, float]:
        floor = -np.inf if self.about.negative or negative_since else 0.0
        lower, upper = self.about.settings["bounds"] or (floor, np.inf)
        return lower, upper

    def block_states(self, outputs: Outputs) -> list[Delayed]:
        """The state of each block of `outputs`, matched by label; zeros for unknown outputs."""
        positions = {
            dim: find_labels(outputs.labels[dim], self.outputs.labels[dim]) for dim in outputs.dims
        }
        states = constant(self.states)
        regions = ({d: positions[d][part] for d, part in b.region.items()} for b in outputs.blocks)
        return [delayed(_read_state)(states, region) for region in regions]

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray]]:
        """What all outputs share, as JSON and named arrays."""
        arrays = {"rotation": self.rotation}
        metadata = {
            "about": vars(self.about),
            "clock": self.clock.to_dict(),
            "latents": [str(kernel) for kernel in self.process.latents],
            "private": str(self.process.private),
            "unmixing": self.process.unmixing and unmixing_to_json(self.process.unmixing),
        }
        for part in ("recipe", "calibration"):
            values = {
                it.name: getattr(getattr(self, part), it.name) for it in fields(getattr(self, part))
            }
            metadata[part] = _without_arrays(values, part, arrays)
        return metadata, arrays

    @classmethod
    def load(cls, saved: SavedModel) -> "Model":
        stored, arrays = saved.metadata, saved.shared
        try:
            *latents, private = map(mixgp.parse_kernel, [*stored["latents"], stored["private"]])
        except ValueError as error:
            raise InputError(
                f"--model: {error}. Use it from a program that defines that kernel, or fit again."
            ) from None
        unmixing = stored["unmixing"] and unmixing_from_json(stored["unmixing"])
        return cls(
            About(**stored["about"]),
            Clock.from_dict(stored["clock"]),
            Recipe(**_with_arrays(stored["recipe"], arrays)),
            arrays["rotation"],
            Process(tuple(latents), private, unmixing),
            Calibration(**_with_arrays(stored["calibration"], arrays)),
            Outputs(saved.layout.coords, saved.layout.chunks),
            saved.reader,
        )


@dataclass(frozen=True)
class HeldStates:
    """The states of a model that was not saved, on (*output dims, ...)."""

    arrays: Mapping[str, NDArray]

    @classmethod
    def of(
        cls, written: Sequence[Any], outputs: Outputs, shapes: Mapping[str, Any]
    ) -> "HeldStates":
        """From the blocks that a `Collector` handed back, and each array's own shape and dtype."""
        sizes = dict(zip(outputs.dims, outputs.shape, strict=True))
        blanks = {
            name: placeholder(sizes | {f"axis {at}": size for at, size in enumerate(shape)}, dtype)
            for name, (shape, dtype) in shapes.items()
        }
        return cls(assemble(written, blanks))

    def read(self, region: Mapping[str, NDArray]) -> State:
        mesh, size = np.ix_(*region.values()), int(np.prod([len(at) for at in region.values()]))
        return {
            name: array[mesh].reshape(size, *array.shape[len(region) :])
            for name, array in self.arrays.items()
        }


def mixing_digest(mixing: Any, outputs: Outputs) -> str | None:
    if mixing is None:
        return None
    from mixcast.sources.aggregates import open_aggregates

    return open_aggregates(mixing, outputs).digest


def _read_state(states: Any, region: Mapping[str, NDArray]) -> State:
    state = states.read({dim: np.maximum(at, 0) for dim, at in region.items()})
    unknown = np.zeros((), bool)
    for at in region.values():
        unknown = np.logical_or.outer(unknown, at < 0)
    for array in state.values():
        array[unknown.ravel()] = 0
    return state


def _without_arrays(value: Any, name: str, arrays: dict[str, NDArray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):
        return {key: _without_arrays(item, f"{name}_{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(item, f"{name}_{at}", arrays) for at, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _with_arrays(value: Any, arrays: Mapping[str, NDArray]) -> Any:
    if isinstance(value, dict):
        if value.keys() == {"array"}:
            return arrays[value["array"]]
        return {key: _with_arrays(item, arrays) for key, item in value.items()}
    return tuple(_with_arrays(item, arrays) for item in value) if isinstance(value, list) else value
