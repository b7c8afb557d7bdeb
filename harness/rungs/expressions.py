"""Expressions in rung headers. They work on whole numbers, but for a value that goes into a float."""

import ast
import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping

import simpleeval

from harness.arrays.layout import ceil_div
from harness.errors import BadInput, Unavailable


def _divide(a: float, b: float) -> float:
    """As in GLSL."""
    return a // b if isinstance(a, int) and isinstance(b, int) else a / b


# No power or shift: with these, the length of a header bounds the size of its numbers.
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: operator.not_,
    ast.USub: operator.neg,
}
MOST_BITS = 128
FUNCTIONS = {"min": min, "max": max, "ceil_div": ceil_div, "sqrt": math.sqrt}
NODES = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.IfExp, ast.Compare, ast.Call, ast.Name, ast.Constant)
UNDECIDED = "?"  # what a drafted description has where its author must say

Names = Mapping[str, float]


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    if text.strip() == UNDECIDED:
        raise BadInput(f"replace each {UNDECIDED!r} with an expression")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BadInput(f"{text!r} is not an expression") from None
    for node in ast.walk(tree):
        is_number = not isinstance(node, ast.Constant) or isinstance(node.value, int | float)
        if isinstance(node, ast.expr) and not (isinstance(node, NODES) and is_number):
            raise BadInput(f"{text!r} may hold only numbers, names, arithmetic and comparisons")
    return tree


@functools.lru_cache(maxsize=4096)
def names_in(text: str) -> tuple[str, ...]:
    found = (node.id for node in ast.walk(parse(text)) if isinstance(node, ast.Name))
    return tuple(dict.fromkeys(name for name in found if name not in FUNCTIONS))


def conditions(constraints: Iterable[object]) -> Iterator[str]:
    """The constraints, cut at each outer `and`."""
    for text in map(str, constraints):
        tree = parse(text)
        is_joined = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
        yield from conditions(map(ast.unparse, getattr(tree, "values", ()))) if is_joined else [text]


class Unmet(Unavailable):
    """A constraint does not hold for these `names`."""

    names: Names


class Scope:
    """Evaluates the expressions of the file `origin` over `names`."""

    def __init__(self, origin: object, names: Names) -> None:
        self._origin = origin
        self._evaluator = simpleeval.SimpleEval(OPERATORS, FUNCTIONS, dict(names))

    def __call__(self, expression: str | float) -> int:
        value = self.number(expression)
        if value != int(value):
            raise BadInput(f"{self._origin}: {expression!r} is {value:g}, where whole numbers are needed")
        return int(value)

    def number(self, expression: str | float) -> float:
        value = self._evaluate(expression) if isinstance(expression, str) else expression
        if not abs(value) < 1 << MOST_BITS:
            raise Unavailable(f"{self._origin}: {str(expression)[:40]!r} is a number of over {MOST_BITS} bits")
        return value

    def _evaluate(self, text: str) -> float:
        try:
            value: float = self._evaluator.eval(text, previously_parsed=parse(text)) + 0
        except simpleeval.NameNotDefined as error:
            raise BadInput(f"{self._origin}: {text!r} uses {error.name}, which the rung does not define") from None
        except ZeroDivisionError:
            raise Unavailable(f"these parameters make {text!r} divide by zero") from None
        except (simpleeval.InvalidExpression, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise BadInput(f"{self._origin}: cannot evaluate {text!r}: {error}") from None
        return value

    def require(self, constraints: Iterable[object]) -> None:
        for text in map(str, constraints):
            if not self.number(text):
                known = self._evaluator.names
                used = ", ".join(f"{name} is {known[name]}" for name in names_in(text) if name in known)
                error = Unmet(f"needs {text}, but {used}")
                error.names = known
                raise error
