"""Named, bounded parameters, and the immutable objects that hold them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class Parameter:
    """A number or an array that fitting may change, within bounds."""

    value: Array
    low: float = -np.inf
    high: float = np.inf
    fixed: bool = False
    logarithmic: bool = False
    is_variance: bool = False
    written_as: str = ""
    """The function that the user wrapped the value in, if any, for the text form."""

    def __post_init__(self) -> None:
        value = np.array(self.value, dtype=float)
        value.flags.writeable = False
        object.__setattr__(self, "value", value)

    def checked(self) -> Self:
        if not (self.value.size and np.isfinite(self.value).all()):
            raise ValueError(f"a parameter must be finite, not {self.value}")
        if self.logarithmic and (self.value < 0 if self.fixed else self.value <= 0).any():
            raise ValueError(f"a length, period or variance must be positive, not {self.value}")
        if not ((self.low <= self.value) & (self.value <= self.high)).all():
            raise ValueError(f"{self.value} lies outside its bounds, {self.low} to {self.high}")
        return self

    def at(self, value: ArrayLike) -> "Parameter":
        """The same parameter with another value, unchecked."""
        copy, shaped = object.__new__(Parameter), np.array(value, float).reshape(self.value.shape)
        shaped.flags.writeable = False
        vars(copy).update(vars(self), value=shaped)
        return copy

    def __repr__(self) -> str:
        text = repr(self.value.tolist())
        if self.written_as == "bounded":
            text += f", {self.low!r}, {self.high!r}"
        return f"{self.written_as}({text})" if self.written_as else text


Value = ArrayLike | Parameter


def fixed(value: ArrayLike) -> Parameter:
    """A value that fitting leaves alone."""
    return Parameter(np.asarray(value), fixed=True, written_as="fixed")


def free(value: ArrayLike) -> Parameter:
    """A value to fit, where the default is not to: a period, say."""
    return Parameter(np.asarray(value), written_as="free")


def bounded(value: ArrayLike, low: float, high: float) -> Parameter:
    """A value to fit between two bounds."""
    return Parameter(np.asarray(value), float(low), float(high), written_as="bounded").checked()


def real(value: Value, *, fixed: bool = False) -> Parameter:
    """Declare a parameter of either sign. `fixed` is a default, which the user can override."""
    given = value if isinstance(value, Parameter) else Parameter(np.asarray(value), fixed=fixed)
    return given.checked()


def positive(value: Value, *, fixed: bool = False) -> Parameter:
    """Declare a parameter that is fitted on a logarithmic scale."""
    parameter = replace(real(value, fixed=fixed), logarithmic=True)
    replace(parameter, fixed=False).checked()
    return parameter


def variance_of(value: Value) -> Parameter:
    """Declare a variance. It is positive, or else zero, which fitting leaves alone."""
    parameter = real(value)
    is_fixed = parameter.fixed or not parameter.value.any()
    return replace(parameter, logarithmic=True, is_variance=True, fixed=is_fixed).checked()


class Parametrised:
    """An immutable tree of parameters.

    Its attributes are set once, in `__init__`. Those that are parameters, other such trees or
    lists of either are found in the order in which they were set, and every gradient is a list
    in that order. Attributes that start with an underscore are caches, which copies drop.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} is immutable")
        vars(self)[name] = tuple(value) if isinstance(value, list) else value

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter, by a dotted name such as `parts.0.parts.1.length`."""
        if "_parameters" not in vars(self):
            vars(self)["_parameters"] = _collect(self, "", {})
        return vars(self)["_parameters"].copy()

    def with_values(self, values: Mapping[str, ArrayLike]) -> Self:
        """A copy in which the named parameters have new values."""
        known = self.parameters()
        if unknown := set(values) - set(known):
            raise ValueError(f"no parameter {min(unknown)!r}; there are {', '.join(known)}")
        new = (p.at(values[name]).checked() if name in values else p for name, p in known.items())
        return self.map_parameters(lambda _: next(new))

    def map_parameters(self, change: Callable[[Parameter], Parameter]) -> Self:
        """A copy with `change` applied to each parameter in turn."""
        copy = object.__new__(type(self))
        for name, value in self.__getstate__().items():
            vars(copy)[name] = _map(value, change)
        return copy

    def _replaced(self, **attributes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(self.__getstate__(), **attributes)
        return changed

    def __repr__(self) -> str:
        arguments = (
            repr(value.tolist() if isinstance(value, np.ndarray) else value)
            for value in self.__getstate__().values()
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _identity(other) == _identity(self)

    def __hash__(self) -> int:
        return hash(_identity(self))


def _identity(node: Any) -> Any:
    """Something hashable that is equal for trees of the same types and values."""
    if isinstance(node, Parameter):
        return _identity(node.value), node.low, node.high, node.fixed
    if isinstance(node, np.ndarray):
        return node.shape, node.tobytes()
    if isinstance(node, Parametrised):
        return type(node), _identity(tuple(node.__getstate__().values()))
    if isinstance(node, dict):
        return _identity(tuple(node.items()))
    return tuple(map(_identity, node)) if isinstance(node, tuple | list) else node


def _collect(node: Any, prefix: str, found: dict[str, Parameter]) -> dict[str, Parameter]:
    for key, child in enumerate(node) if isinstance(node, tuple) else node.__getstate__().items():
        if isinstance(child, Parameter):
            found[f"{prefix}{key}"] = child
        elif isinstance(child, (Parametrised, tuple)):
            _collect(child, f"{prefix}{key}.", found)
    return found


def _map(node: Any, change: Callable[[Parameter], Parameter]) -> Any:
    if isinstance(node, Parameter):
        return change(node)
    if isinstance(node, tuple):
        return tuple(_map(child, change) for child in node)
    return node.map_parameters(change) if isinstance(node, Parametrised) else node
