"""Text to a graph. Only the operators, functions and names on a list are understood."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple, NoReturn

from core.errors import SpecError
from core.language import graph
from core.language.distributions import SPELLINGS
from core.language.graph import Node, apply, constant
from core.language.lags import Lag, delay_key, lag_key
from core.language.laws import Law, law, point
from core.language.operations import Table
from core.wording import suggest

MAX_LENGTH = 10_000
MAX_DEPTH = 60
MAX_ARGUMENTS = 100
MAX_LAG = 1_000_000

IDENTIFIER = r"[^\W\d]\w*"
# A name may carry a channel, as in `u.lower`, or an index, as in `A[0,1]` and `b3[gas]`.
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{IDENTIFIER}(?:\.{IDENTIFIER})*(?:\[[^\]]*\](?:\.{IDENTIFIER})*)?)"
    r"|`(?P<quoted>[^`]+)`"
    r"|(?P<sign>\*\*|[<>=!]=|[-+*/^<>(),])|(?P<end>\Z)|(?P<other>.))",
    re.DOTALL,
)

_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_PLAIN = ("abs", "floor", "sqrt", "exp", "log", "log1p", *_CIRCULAR)
# The fewest and the most arguments of each function, and what builds it.
FUNCTIONS: dict[str, tuple[int, int, Callable[..., Node]]] = {
    **{name: (1, 1, partial(apply, name)) for name in _PLAIN},
    **{arc + f: (1, 1, partial(apply, f"a{f}")) for f in _CIRCULAR for arc in ("a", "arc")},
    "log10": (1, 1, lambda x: graph.log(x) / math.log(10)),
    "sign": (1, 1, graph.sign),
    "atan2": (2, 2, partial(apply, "atan2")),
    "where": (3, 3, graph.where),
    "clip": (3, 3, graph.clip),
    "min": (2, MAX_ARGUMENTS, lambda *args: reduce(graph.minimum, args)),
    "max": (2, MAX_ARGUMENTS, lambda *args: reduce(graph.maximum, args)),
}

_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 6)
_BINDING = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), _COMPARISON),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/", _PRODUCT),
    **dict.fromkeys(("^", "**"), _POWER),
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse(
    text: str, names: Mapping[str, Node], field: str, tables: Mapping[str, Table] | None = None
) -> Node:
    """Return the expression in `text`; raise SpecError for `field` with the place and the cause.

    `names` holds all that the text may mention, usually as `graph.variable(name)`.
    """
    parser = _Parser(text, names, field, tables or {})
    node = parser.expression()
    parser.finish()
    return node


def parse_law(
    text: str, names: Mapping[str, Node], field: str, tables: Mapping[str, Table] | None = None
) -> Law:
    """Return a distribution with expressions for arguments, or a plain expression as a point."""
    return _Parser(text, names, field, tables or {}).law()


def mentioned(text: str) -> list[str]:
    """Return the names in a text, other than those that it calls."""
    pairs = pairwise(_tokens(text[:MAX_LENGTH]))
    return [a.text for a, b in pairs if a.kind in ("name", "quoted") and b.text != "("]


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or "end"
        tokens.append(_Token(kind, match[kind], match.start(kind)))
    return tokens


class _Parser:
    def __init__(
        self, text: str, names: Mapping[str, Node], field: str, tables: Mapping[str, Table]
    ) -> None:
        if len(text) > MAX_LENGTH:
            cause = f"It has {len(text)} characters, and the limit is {MAX_LENGTH}."
            raise SpecError(field, cause, "Split it into shorter expressions.")
        self.text, self.names, self.field, self.tables = text, names, field, tables
        self.tokens, self.depth = _tokens(text)[::-1], 0

    def fail(self, token: _Token, cause: str, remedy: str) -> NoReturn:
        near = self.text[max(token.start - 15, 0) : token.start + 15]
        raise SpecError(self.field, f"At character {token.start + 1}, in {near!r}: {cause}", remedy)

    def next_is(self, sign: str) -> bool:
        return self.tokens[-1][:2] == ("sign", sign)

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.tokens[-1]
        if token.kind == "end":
            self.fail(token, "the text ends too early.", f"Add {wanted}.")
        if token.kind == "other":
            remedy = "Use numbers, names, functions, + - * / ^ and < <= > >= == !=."
            self.fail(token, f"{token.text!r} is not part of the language.", remedy)
        self.fail(token, f"{token.text!r} is not expected here.", f"Write {wanted}.")

    def close(self) -> None:
        if not self.next_is(")"):
            self.unexpected("an operator such as *, or a closing bracket")
        self.tokens.pop()

    def finish(self) -> None:
        if self.next_is(")"):
            self.fail(self.tokens[-1], "this bracket was never opened.", "Remove it.")
        if self.tokens[-1].kind != "end":
            self.unexpected("an operator such as * before it")

    def law(self) -> Law:
        name = self.tokens[-1]
        if not self.is_distribution(name) or self.tokens[-2].text != "(":
            made = point(self.expression())
        else:
            signature = SPELLINGS[self.tokens.pop().text]
            args = self.arguments()
            usage = f"Write {name.text}({', '.join(signature.arguments)})."
            if len(args) != len(signature.arguments):
                self.fail(name, f"{name.text} is given {len(args)} arguments.", usage)
            if self.tokens[-1].text in _BINDING:
                self.misplaced(name)
            made = law(name.text, *args)
            for label, arg in zip(signature.arguments, args, strict=True):
                positive = label in signature.positive and made.random
                if positive and arg.op == "constant" and arg.value <= 0:
                    self.fail(name, f"the {label} of {name.text} must be positive.", usage)
        self.finish()
        return made

    def is_distribution(self, token: _Token) -> bool:
        return token.text in SPELLINGS and token.text not in self.tables

    def misplaced(self, name: _Token) -> NoReturn:
        self.fail(
            name,
            f"the distribution {name.text} cannot be part of an expression.",
            "A distribution is the whole of an equation: write normal(a*x, s) and not "
            "a*x + normal(0, s). Or give it a name in `define`, which any `next` may use.",
        )

    def expression(self, weakest: int = _COMPARISON) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            cause = f"the expression is nested more than {MAX_DEPTH} deep."
            self.fail(self.tokens[-1], cause, "Write it with fewer brackets.")
        left, compared = self.operand(), False
        while (token := self.tokens[-1]).kind == "sign" and _BINDING.get(token.text, 0) >= weakest:
            binding = _BINDING[self.tokens.pop().text]
            if binding == _COMPARISON and compared:
                self.fail(token, "comparisons cannot be chained.", "Write (a < b)*(b < c).")
            compared = binding == _COMPARISON
            right = self.expression(_POWER if binding == _POWER else binding + 1)
            left = self.finite(token, _binary(token.text, left, right))
        self.depth -= 1
        return left

    def finite(self, token: _Token, node: Node) -> Node:
        if node.op == "constant" and not math.isfinite(node.value):
            self.fail(token, "the value is not a finite number.", "Check the numbers here.")
        return node

    def operand(self) -> Node:
        token = self.tokens[-1]
        if token.kind not in ("number", "name", "quoted") and not any(map(self.next_is, "+-(")):
            self.unexpected("a number, a name or an opening bracket")
        self.tokens.pop()
        if token.kind == "number":
            return self.finite(token, constant(float(token.text)))
        if token.kind != "sign":
            return self.call(token) if self.next_is("(") else self.name(token)
        if token.text != "(":
            return self.expression(_SIGN) if token.text == "+" else -self.expression(_SIGN)
        inner = self.expression()
        self.close()
        return inner

    def name(self, token: _Token) -> Node:
        for spelling in (token.text, "".join(token.text.split())):
            if spelling in self.names and not spelling.startswith("#"):
                return self.names[spelling]
        if token.text in FUNCTIONS or token.text in self.tables:
            self.fail(token, f"{token.text} is a function.", f"Write {token.text}(...).")
        if token.text != "pi":
            remedy = suggest(token.text, [n for n in self.names if not n.startswith("#")])
            self.fail(token, f"the name {token.text!r} is unknown.", remedy)
        return constant(math.pi)

    def arguments(self) -> list[Node]:
        self.tokens.pop()
        args = [] if self.next_is(")") else [self.expression()]
        while self.next_is(","):
            self.tokens.pop()
            args.append(self.expression())
        self.close()
        return args

    def lag(self, name: _Token) -> Node:
        self.tokens.pop()
        channel, usage = self.tokens[-1], "Write lag(name, n), as in lag(u, 2)."
        if channel.kind not in ("name", "quoted") or lag_key(channel.text) not in self.names:
            cause = f"lag takes an input or a measured output, and {channel.text!r} is neither."
            self.fail(channel, cause, f"{usage} To delay a state, make it the `next` of another.")
        self.tokens.pop()
        if not self.next_is(","):
            self.fail(self.tokens[-1], "lag takes a name and a number of rows.", usage)
        self.tokens.pop()
        rows = self.expression()
        self.close()
        if not (rows.op == "constant" and 1 <= rows.value <= MAX_LAG and rows.value.is_integer()):
            self.fail(name, f"the rows of a lag are a whole number from 1 to {MAX_LAG}.", usage)
        return Lag(int(self.names[lag_key(channel.text)].value), int(rows.value)).node

    def delay(self, name: _Token) -> Node:
        self.tokens.pop()
        channel, usage = self.tokens[-1], "Write delay(name, time), as in delay(u, 2.5)."
        if channel.kind not in ("name", "quoted") or delay_key(channel.text) not in self.names:
            cause = f"delay takes an input, and {channel.text!r} is none."
            self.fail(channel, cause, f"{usage} For a measured output, use lag.")
        self.tokens.pop()
        if not self.next_is(","):
            self.fail(self.tokens[-1], "delay takes a name and a time.", usage)
        self.tokens.pop()
        time = self.expression()
        self.close()
        if time.op == "constant" and time.value < 0:
            self.fail(name, "the time of a delay cannot be negative.", usage)
        return graph.delayed(channel.text, time)

    def call(self, name: _Token) -> Node:
        build: Callable[..., Node]
        if name.text == "delay" and name.text not in self.tables:
            return self.delay(name)
        if name.text == "lag" and name.text not in self.tables:
            return self.lag(name)
        if name.text in self.tables:
            fewest, most, build = 1, 1, partial(graph.lookup, self.tables[name.text])
        elif name.text in FUNCTIONS:
            fewest, most, build = FUNCTIONS[name.text]
        elif self.is_distribution(name):
            self.misplaced(name)
        elif name.text in self.names:
            self.fail(name, f"{name.text} is not a function.", "To multiply, write a * after it.")
        else:
            remedy = suggest(name.text, [*self.tables, *FUNCTIONS, *SPELLINGS])
            self.fail(name, f"the function {name.text!r} is unknown.", remedy)
        args = self.arguments()
        if not fewest <= len(args) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            self.fail(name, f"{name.text} is given {len(args)} arguments.", f"Give it {wanted}.")
        return self.finite(name, build(*args))


def _binary(sign: str, left: Node, right: Node) -> Node:
    if sign.startswith(">"):
        return apply(sign.replace(">", "<"), right, left)
    return apply("pow" if _BINDING[sign] == _POWER else sign, left, right)
