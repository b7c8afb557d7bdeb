"""Integer expressions in rung headers."""

import ast
import functools
import operator
from collections.abc import Iterable, Mapping

import simpleeval

from harness.arrays.layout import ceil_div
from harness.errors import BadInput, Unavailable

# No power or shift: with these, the length of a header bounds the size of its numbers.
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,  # as in GLSL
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
FUNCTIONS = {"min": min, "max": max, "ceil_div": ceil_div}
NODES = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.IfExp, ast.Compare, ast.Call, ast.Name, ast.Constant)


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BadInput(f"{text!r} is not an expression") from None
    for node in ast.walk(tree):
        whole = not isinstance(node, ast.Constant) or isinstance(node.value, int)
        if isinstance(node, ast.expr) and not (isinstance(node, NODES) and whole):
            raise BadInput(f"{text!r} may hold only whole numbers, names, arithmetic and comparisons")
    return tree


class Scope:
    """Evaluates the expressions of the file `origin` over `names`."""

    def __init__(self, origin: object, names: Mapping[str, int]) -> None:
        self._origin = origin
        self._evaluator = simpleeval.SimpleEval(OPERATORS, FUNCTIONS, dict(names))

    def __call__(self, expression: str | int) -> int:
        value = self._evaluate(expression) if isinstance(expression, str) else int(expression)
        if abs(value) >= 1 << MOST_BITS:
            raise Unavailable(f"{self._origin}: {str(expression)[:40]!r} is a number of over {MOST_BITS} bits")
        return value

    def _evaluate(self, text: str) -> int:
        try:
            return int(self._evaluator.eval(text, previously_parsed=parse(text)))
        except simpleeval.NameNotDefined as error:
            raise BadInput(f"{self._origin}: {text!r} uses {error.name}, which the rung does not define") from None
        except ZeroDivisionError:
            raise Unavailable(f"these parameters make {text!r} divide by zero") from None
        except (simpleeval.InvalidExpression, TypeError, RecursionError) as error:
            raise BadInput(f"{self._origin}: cannot evaluate {text!r}: {error}") from None

    def require(self, constraints: Iterable[str | int]) -> None:
        for text in map(str, constraints):
            if not self(text):
                known = self._evaluator.names
                used = dict.fromkeys(x.id for x in ast.walk(parse(text)) if isinstance(x, ast.Name) and x.id in known)
                raise Unavailable(f"needs {text}, but {', '.join(f'{name} is {known[name]}' for name in used)}")
