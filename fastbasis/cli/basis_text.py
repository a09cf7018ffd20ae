"""Bases from text, such as 'Spline(20).on("x") + Linear().on("z")'.

The text is parsed and never evaluated: only the names and operators listed here can be reached.
"""

from __future__ import annotations

import ast
import math
import operator
import warnings
from collections.abc import Callable
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from typing import Any

from fastbasis.bases import Basis
from fastbasis.storage.documents import FAMILIES

MAX_LENGTH = 100_000
MAX_DEPTH = 40

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FAMILIES,
    "date": date,
    "datetime": datetime,
    "timedelta": timedelta,
}
_CONSTANTS = {"pi": math.pi}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_EXAMPLE = 'Spline(20).on("x") + Linear().on("z")'


def parse_basis(text: str) -> Basis:
    """The basis that Python would give for the text, written without `fb.`.

    >>> parse_basis('Polynomial(2).on("x") * Fourier(1, period=timedelta(days=7)).on("day")')
    Polynomial(2).on('x') * Fourier(1, timedelta(days=7)).on('day')
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"The basis is longer than {MAX_LENGTH:,} characters. Use Python for it.")
    try:
        with warnings.catch_warnings(action="ignore"):  # such as of a backslash in a name
            tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval")
        basis = _value(tree.body, 0)
    except SyntaxError as error:
        where = f" at character {error.offset}" if error.offset else ""
        raise ValueError(
            f"The basis cannot be read{where}: {error.msg}. Write it like {_EXAMPLE}, in single "
            f"quotes for the shell."
        ) from None
    except (RecursionError, MemoryError):  # which is how Python's parser says so
        raise ValueError("The basis is nested too deeply, or has too many terms.") from None
    except ArithmeticError as error:
        raise ValueError(f"A number in the basis is out of range: {error}.") from None
    if not isinstance(basis, Basis):
        raise ValueError(f"{_shown(tree.body)} is not a basis. Write one like {_EXAMPLE}.")
    return basis


def _value(node: ast.expr, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise RecursionError
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.List(items):
            return [_value(item, depth + 1) for item in items]
        case ast.Tuple(items):
            return tuple(_value(item, depth + 1) for item in items)
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Name(name) if name in _FUNCTIONS:
            raise ValueError(f"{name} needs parentheses: {name}(...).")
        case ast.Name(name):
            raise ValueError(
                f'{name} needs quotes, as in "{name}". Put single quotes around the whole basis, '
                f"so that the shell leaves them in."
            )
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            factor = -1 if isinstance(sign, ast.USub) else 1
            return _combined(node, operator.mul, factor, _value(operand, depth + 1))
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            return _chain(node, depth)
        case ast.Call():
            return _call(node, depth)
    raise ValueError(
        f"{_shown(node)} cannot be part of a basis. Use the families, +, *, .on(...), numbers, "
        f"text, lists, date(...), datetime(...) and timedelta(...)."
    )


def _chain(node: ast.expr, depth: int) -> Any:
    """a + b + c leans to the left. It is read in a loop, so that a long sum is not a deep one."""
    links = []
    while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        links.append(node)
        node = node.left
    value = _value(node, depth + 1)
    for link in reversed(links):
        value = _combined(link, _OPERATORS[type(link.op)], value, _value(link.right, depth + 1))
    return value


def _combined(node: ast.expr, apply: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    # Text and lists are left out, since "a" * 10000000000 would fill the memory.
    are_quantities = all(isinstance(v, int | float | date | timedelta) for v in (left, right))
    are_bases = isinstance(left, Basis) and isinstance(right, Basis)
    if are_quantities or (are_bases and apply in (operator.add, operator.mul)):
        return apply(left, right)
    raise ValueError(
        f"{_shown(node)} has no meaning. Bases combine with each other, by + and * only."
    )


def _call(node: ast.Call, depth: int) -> Any:
    function = _function(node.func, depth)
    named = {each.arg: _value(each.value, depth + 1) for each in node.keywords if each.arg}
    if len(named) < len(node.keywords):
        raise ValueError(f"In {_shown(node)}, give each argument once, as name=value.")
    arguments = [_value(argument, depth + 1) for argument in node.args]
    try:
        return function(*arguments, **named)
    except (ValueError, TypeError) as error:
        raise ValueError(f"In {_shown(node)}: {error}") from None


def _function(node: ast.expr, depth: int) -> Callable[..., Any]:
    match node:
        case ast.Name(name) if name in _FUNCTIONS:
            return _FUNCTIONS[name]
        case ast.Attribute(owner, "on") if isinstance(basis := _value(owner, depth + 1), Basis):
            return basis.on
    close = get_close_matches(_shown(node).rpartition(".")[2].title(), _FUNCTIONS, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"The families are {', '.join(FAMILIES)}."
    raise ValueError(f"{_shown(node)} is not a family of bases. {hint}")


def _shown(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if len(text) <= 60 else f"{text[:57]}..."
