"""Read a scalar kernel from the text that `str` gives. Nothing in the text is ever run."""

import ast
from collections.abc import Callable
from typing import Any

from mixgp.covariance.kernel import Kernel, Stationary, as_kernel
from mixgp.covariance.parameters import bounded, fixed, free
from mixgp.covariance.radial import Matern, Radial
from mixgp.multioutput.separable import OutputKernel

_BASES = Kernel, Stationary, Radial, Matern, OutputKernel


def parse_kernel(text: str) -> Kernel:
    """The kernel written as, for example, `0.9 * Periodic(24) * Matern12(500) + 0.1 * White()`."""
    try:
        kernel = as_kernel(_build(ast.parse(" ".join(text.split()), mode="eval").body))
    except (
        SyntaxError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
        MemoryError,
    ) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(f"cannot read the kernel {text[:200]!r}: {cause}") from None
    return kernel


def _build(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id="inf"):
            return float("inf")
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() | ast.Name() as number):
            return -_build(number)
        case ast.List(elts=items):
            return [_build(item) for item in items]
        case ast.BinOp(left=left, op=ast.Add() | ast.Mult() as operator, right=right):
            a, b = _build(left), _build(right)
            if not (isinstance(a, float) and isinstance(b, float)):
                a, b = as_kernel(a), as_kernel(b)
            return a + b if isinstance(operator, ast.Add) else a * b
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
            calls = _calls()
            if name not in calls:
                raise ValueError(f"{name} is not one of {', '.join(sorted(calls))}")
            named = {str(keyword.arg): _build(keyword.value) for keyword in keywords}
            return calls[name](*map(_build, arguments), **named)
    raise ValueError(f"{ast.unparse(node)!r} is not a number, a call such as White(), + or *")


def _calls() -> dict[str, Callable[..., Any]]:
    """Every scalar kernel defined so far. mixgp's own keep their names, whatever else is."""
    kinds = [Kernel]
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each.outputs is Kernel.outputs]
    kinds.sort(key=lambda kind: kind.__module__.startswith("mixgp."))
    calls: list[Callable[..., Any]] = [*kinds, fixed, free, bounded]
    return {call.__name__: call for call in calls if call not in _BASES}
