"""Read a scalar kernel from the text that `str` gives. Nothing in the text is ever run."""

import ast
from collections.abc import Callable
from typing import Any

from mixgp.covariance.kernel import Constant, Kernel, as_kernel
from mixgp.covariance.parameters import bounded, fixed, free
from mixgp.covariance.periodic import Cosine, Periodic
from mixgp.covariance.radial import EQ, Matern12, Matern32, Matern52, RationalQuadratic
from mixgp.covariance.simple import Linear, White

_KERNELS = [EQ, Matern12, Matern32, Matern52, RationalQuadratic, Periodic, Cosine, Linear]
_CALLS: list[Callable[..., Any]] = [*_KERNELS, Constant, White, fixed, free, bounded]
_NAMES = {call.__name__: call for call in _CALLS}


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
            if name not in _NAMES:
                raise ValueError(f"{name} is not one of {', '.join(_NAMES)}")
            named = {str(keyword.arg): _build(keyword.value) for keyword in keywords}
            return _NAMES[name](*map(_build, arguments), **named)
    raise ValueError(f"{ast.unparse(node)!r} is not a number, a call such as White(), + or *")
