"""Select cells by an expression in the style of ``DataFrame.query``. It is parsed, never executed."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpucycle.errors import GpucycleError, listing, unknown, warn
from gpucycle.io.tables import as_numbers

_EXAMPLE = """is_primary_data and tissue in ["lung", "liver"] and `n genes` > 500"""
_TOKENS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]+)`|(&&?)|(\|\|?)""")
_ORDER = {ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"}
_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_TEXT_TESTS = {"startswith": "starts_with", "endswith": "ends_with", "contains": "match_substring_regex"}
_TRUTH = {"true": True, "false": False}


def select(expression: str, column: Callable[[str], pa.ChunkedArray], known: list[str]) -> NDArray[np.bool_]:
    """Which cells satisfy ``expression``.

    Parameters
    ----------
    expression
        Columns, constants, comparisons, ``in``, ``and``, ``or``, ``not``, arithmetic, and the methods
        ``isin``, ``isna``, ``notna``, ``str.startswith``, ``str.endswith`` and ``str.contains``. As in
        pandas, a missing value passes only ``!=`` and ``not in``.
    column
        Reads a column. Only those that the expression names are read.
    known
        The names of the columns.
    """
    quoted: dict[str, str] = {}

    def rewrite(match: re.Match[str]) -> str:
        if match[2]:
            quoted[name := f"_backtick_{len(quoted)}"] = match[2]
            return f" {name} "
        return match[1] or (" and " if match[3] else " or ")

    try:
        tree = ast.parse(f"({_TOKENS.sub(rewrite, expression)}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise GpucycleError(
            f"Cannot read --where {expression!r}. Compare with ==, quote labels, and put backticks around "
            f"column names with spaces, as in: {_EXAMPLE}"
        ) from None
    query = _Query(cache(column), known, quoted)
    try:
        selected = query.truth(tree).fill_null(False).to_numpy()
    except (_Unfit, pa.ArrowException, OverflowError, RecursionError) as error:
        raise GpucycleError(f"Cannot apply --where {expression!r}: {error}. An example: {_EXAMPLE}") from None
    if not selected.any():
        cause = " ".join(query.doubts) or "Loosen it."
        raise GpucycleError(f"--where {expression!r} selects none of the {len(selected):,} cells. {cause}")
    for doubt in query.doubts:
        warn(f"--where: {doubt}")
    return selected


class _Unfit(Exception):
    """A part of the expression that means nothing here."""


def _is_column(value: object) -> bool:
    return isinstance(value, pa.ChunkedArray)


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


class _Query:
    """Evaluates nodes to columns, constants or lists of constants."""

    def __init__(
        self, column: Callable[[str], pa.ChunkedArray], known: list[str], quoted: dict[str, str]
    ) -> None:
        self.column, self.known, self.quoted = column, known, quoted
        self.doubts: list[str] = []

    def spell(self, node: ast.expr) -> str:
        return re.sub(r"_backtick_\d+", lambda match: self.quoted.get(match[0], match[0]), ast.unparse(node))

    def truth(self, node: ast.expr) -> pa.ChunkedArray:
        value = self.value(node)
        if _is_column(value):
            if pa.types.is_boolean(value.type):
                return value
            if {str(label).lower() for label in value.unique().drop_null().to_pylist()} <= {
                *_TRUTH,
                "0",
                "1",
            }:
                return value.cast(pa.bool_())
        raise _Unfit(f"{self.spell(node)} is not true or false for each cell; compare it with a value")

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str() | int() | float() | None as constant):
                return constant
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                values = [self.value(item) for item in items]
                if not any(_is_column(value) or isinstance(value, list) for value in values):
                    return values
            case ast.Name() | ast.Attribute():
                return self.named(self.spell(node))
            case ast.BoolOp(op, parts):
                return reduce(
                    pc.and_kleene if isinstance(op, ast.And) else pc.or_kleene, map(self.truth, parts)
                )
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return pc.invert(self.truth(operand))
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
                return -number
            case ast.UnaryOp(ast.USub(), operand):
                return self.value(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                sides = [self.number(side, self.value(side)) for side in (left, right)]
                sides = [
                    side.cast(pa.float64(), safe=False) if _is_column(side) else float(side) for side in sides
                ]
                with np.errstate(all="ignore"):
                    result = getattr(np, _ARITHMETIC[type(op)])(*sides)
                return pa.chunked_array([result]) if result.ndim else float(result)
            case ast.Compare(left, ops, rights):
                return reduce(pc.and_, map(self.compare, [left, *rights], ops, rights))
            case ast.Call(ast.Attribute(owner, "isin"), [items], []):
                return self.compare(owner, ast.In(), items)
            case ast.Call(ast.Attribute(owner, "isna" | "isnull"), [], []):
                return self.compare(owner, ast.Eq(), ast.Constant(None))
            case ast.Call(ast.Attribute(owner, "notna" | "notnull"), [], []):
                return self.compare(owner, ast.NotEq(), ast.Constant(None))
            case ast.Call(
                ast.Attribute(ast.Attribute(owner, "str"), method), [ast.Constant(value=str() as text)], []
            ) if method in _TEXT_TESTS and _is_column(labels := self.value(owner)):
                return getattr(pc, _TEXT_TESTS[method])(labels.cast(pa.large_string()), text).fill_null(False)
        raise _Unfit(f"{self.spell(node)} is not supported")

    def named(self, name: str) -> Any:
        alike = [name] if name in self.known else [key for key in self.known if key.lower() == name.lower()]
        if len(alike) == 1:
            column = self.column(alike[0])
            return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        if name.lower() in _TRUTH:
            return _TRUTH[name.lower()]
        raise GpucycleError(f"--where: {unknown('column', name, self.known)} A label needs quotes around it.")

    def number(self, node: ast.expr, value: Any) -> Any:
        if _is_column(value):
            return as_numbers(value, f"For --where, {self.spell(node)}") if _is_text(value) else value
        try:
            return value if isinstance(value, int | float) else float(value)
        except (TypeError, ValueError):
            raise _Unfit(f"{self.spell(node)} is not a number") from None

    def compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> pa.ChunkedArray:
        a, b = self.value(left), self.value(right)
        if not (_is_column(a) or _is_column(b)):
            raise _Unfit(
                f"neither {self.spell(left)} nor {self.spell(right)} is a column; use backticks for names"
            )
        if type(op) in _ORDER:
            a, b = self.number(left, a), self.number(right, b)
            # As in NumPy, a constant takes the precision of its column.
            a, b = (
                pa.scalar(x, y.type) if isinstance(x, float) and pa.types.is_floating(y.type) else x
                for x, y in ((a, b), (b, a))
            )
            return getattr(pc, _ORDER[type(op)])(a, b).fill_null(False)
        if _is_column(a) and _is_column(b):
            if isinstance(op, ast.In | ast.NotIn):
                same = pc.is_in(a, b.unique(), skip_nulls=True)
            else:
                same = pc.equal(a, b).fill_null(False)
        else:
            node, column, wanted = (left, a, b) if _is_column(a) else (right, b, a)
            same = self.among(self.spell(node), column, wanted if isinstance(wanted, list) else [wanted])
        return pc.invert(same) if isinstance(op, ast.NotEq | ast.NotIn | ast.IsNot) else same

    def among(self, name: str, column: pa.ChunkedArray, wanted: list[Any]) -> pa.ChunkedArray:
        """Constants are read in the column's type, so ``cluster == 3`` finds the label ``"3"``."""
        present = column.unique().drop_null()
        found = []
        for constant in (constant for constant in wanted if constant is not None):
            try:
                same = pc.equal(present, pa.scalar(constant).cast(column.type))
                if isinstance(constant, bool) and _is_text(column):
                    same = pc.equal(pc.utf8_lower(present), str(constant).lower())
                hits = present.filter(same).to_pylist()
            except pa.ArrowInvalid:
                hits = []
            found += hits
            if not hits and isinstance(constant, str):
                labels = listing(present[:1000].to_pylist())
                self.doubts.append(f"No cell has {name} {constant!r}. Its values include {labels}.")
        same = pc.is_in(column, pa.array(found, column.type))
        return pc.or_(same, pc.is_null(column, nan_is_null=True)) if None in wanted else same
