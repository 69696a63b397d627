"""Equation text to a tree. Python's parser gives the tree; nothing in it is ever evaluated. SymPy is not needed yet."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from saltus.equations.errors import InputError

MAX_LENGTH = 2000
MAX_NESTING = 20
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"(?P<number>{NUMBER})|(?<=\))_(?P<by>\w+)|(?P<name>[^\W\d_]\w*)|(?P<sign>\*\*|[-+*/^()=,])|\S")


@dataclass(frozen=True)
class Text:
    """The two sides of an equation or a condition, as trees whose names are the user's."""

    source: str
    sides: tuple[ast.expr, ...]

    @classmethod
    def read(cls, source: str) -> Text:
        if not isinstance(source, str):
            raise InputError(f"An equation is text, such as 'u_t = c*u_xx', not {source!r}.")
        if len(source) > MAX_LENGTH:
            raise InputError(f"The equation has {len(source)} characters; the limit is {MAX_LENGTH}.")
        # Names are swapped for placeholders, so that `lambda` and the like are ordinary names.
        names: dict[str, str] = {}
        pieces, depth = [], 0
        for token in _TOKEN.finditer(source.replace("\N{MINUS SIGN}", "-")):
            if not token.lastgroup:
                raise InputError(f"Cannot read {source!r}: {token[0]!r} has no meaning in an equation.")
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if depth > MAX_NESTING:
                raise InputError(f"The equation's brackets are nested more than {MAX_NESTING} deep.")
            if token.lastgroup == "sign":
                pieces.append({"^": "**", "=": "=" if depth else "\n"}.get(token[0], token[0]))
            else:
                names[placeholder := f"n{len(names)}"] = token[token.lastgroup]
                pieces.append(f"[{placeholder}]" if token.lastgroup == "by" else placeholder)
        try:
            sides = tuple(ast.parse(side.strip(), mode="eval").body for side in " ".join(pieces).split("\n"))
        except SyntaxError, RecursionError, MemoryError:
            raise InputError(
                f"Cannot read {source!r}: check its brackets and signs, and write products with *."
            ) from None
        if len(sides) > 2:
            raise InputError(f"Cannot read {source!r}: it has more than one '='.")
        for node in (node for side in sides for node in ast.walk(side)):
            if isinstance(node, ast.Name):
                node.id = names[node.id]
            elif isinstance(node, ast.keyword) and node.arg:
                node.arg = names[node.arg]
        return cls(source, sides)

    def nodes(self) -> Iterator[ast.AST]:
        return (node for side in self.sides for node in ast.walk(side))
