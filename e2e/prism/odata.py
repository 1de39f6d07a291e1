"""The part of OData's `$filter` that clients of Prism use. Anything else is a ValueError."""

import operator
import re
from collections.abc import Callable, Collection
from typing import Any

from store import at

Test = Callable[[Any], bool]

TOKEN = re.compile(r"[\w.]*'(?:[^']|'')*'|[\w/]+|\S")
# An enum's member has its type in front: Prism.Config.TaskStatus'RUNNING'.
LITERAL = re.compile(r"[\w.]*'((?:[^']|'')*)'")
COMPARISONS: dict[str, Callable[[Any, str], bool]] = {"eq": operator.eq, "ne": operator.ne}
FUNCTIONS: dict[str, Callable[[str, str], bool]] = {"startswith": str.startswith, "contains": str.__contains__}


def parse(text: str, fields: Collection[str]) -> Test:
    parser = Parser(text, fields)
    test = parser.alternatives()
    parser.expect("")
    return test


class Parser:
    def __init__(self, text: str, fields: Collection[str]) -> None:
        self._tokens: list[str] = TOKEN.findall(text)
        self._fields = fields

    def alternatives(self) -> Test:
        return self._joined("or", any, lambda: self._joined("and", all, self._condition))

    def expect(self, token: str) -> None:
        if (found := self._next()) != token:
            raise ValueError(f"expected {token or 'the end'}, found {found or 'the end'}")

    def _joined(self, word: str, combine: Test, part: Callable[[], Test]) -> Test:
        tests = [part()]
        while self._tokens[:1] == [word]:
            self._next()
            tests.append(part())
        return lambda entity: combine(test(entity) for test in tests)

    def _condition(self) -> Test:
        token = self._next()
        if token == "(":
            test = self.alternatives()
            self.expect(")")
            return test
        if token in FUNCTIONS:
            return self._function(FUNCTIONS[token])
        if token.endswith("/any"):
            return self._any(self._field(token.removesuffix("/any")))
        field, comparison = self._field(token), self._next()
        if comparison not in COMPARISONS:
            raise ValueError(f"expected eq or ne, found {comparison or 'the end'}")
        wanted = self._literal()
        return lambda entity: COMPARISONS[comparison](at(entity, field), wanted)

    def _function(self, function: Callable[[str, str], bool]) -> Test:
        self.expect("(")
        field = self._field(self._next())
        self.expect(",")
        wanted = self._literal()
        self.expect(")")
        return lambda entity: function(at(entity, field) or "", wanted)

    def _any(self, field: str) -> Test:
        self.expect("(")
        variable, outer = self._next(), self._fields
        self.expect(":")
        self._fields = (variable, f"{variable}/extId")
        test, self._fields = self.alternatives(), outer
        self.expect(")")
        return lambda entity: any(test({variable: item}) for item in at(entity, field) or [])

    def _field(self, token: str) -> str:
        if token not in self._fields:
            raise ValueError(f"cannot filter by {token or 'nothing'}")
        return token

    def _literal(self) -> str:
        token = self._next()
        if not (literal := LITERAL.fullmatch(token)):
            raise ValueError(f"expected a quoted value, found {token or 'the end'}")
        return literal[1].replace("''", "'")

    def _next(self) -> str:
        return self._tokens.pop(0) if self._tokens else ""
