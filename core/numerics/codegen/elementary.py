"""exp, log, sine and cosine as LLVM instructions with no call and no branch.

A call into the C library would stop a loop from being vectorised. These serve a double or a vector
of doubles, in compiled models and in Numba kernels alike, to about 2 units in the last place.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir

Value: TypeAlias = Any

DOUBLE, INTEGER = ir.DoubleType(), ir.IntType(64)

# Adding this rounds to an integer, which then stands in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


class _Splat:
    """A vector of one constant, which llvmlite would spell out for each lane."""

    def __init__(self, kind: Any, one: Any) -> None:
        self.type, self._text = kind, f"splat ({one})"

    def get_reference(self) -> str:
        return self._text


class Arithmetic:
    """Instructions on doubles, or with a `width` on vectors of them. Numbers are constants."""

    def __init__(self, builder: Any, width: int | None = None) -> None:
        self.builder, self.width = builder, width
        self.real = ir.VectorType(DOUBLE, width) if width else DOUBLE
        self.whole = ir.VectorType(INTEGER, width) if width else INTEGER

    def number(self, x: Value) -> Value:
        return self._constant(DOUBLE, self.real, float(x)) if isinstance(x, int | float) else x

    def integer(self, n: int) -> Value:
        return self._constant(INTEGER, self.whole, n)

    def _constant(self, element: Any, kind: Any, x: float) -> Value:
        one = ir.Constant(element, x)
        return _Splat(kind, one) if self.width else one

    def add(self, a: Value, b: Value) -> Value:
        return self.builder.fadd(self.number(a), self.number(b), flags=["contract"])

    def sub(self, a: Value, b: Value) -> Value:
        return self.builder.fsub(self.number(a), self.number(b), flags=["contract"])

    def mul(self, a: Value, b: Value) -> Value:
        return self.builder.fmul(self.number(a), self.number(b), flags=["contract"])

    def div(self, a: Value, b: Value) -> Value:
        return self.builder.fdiv(self.number(a), self.number(b), flags=["contract"])

    def compare(self, sign: str, a: Value, b: Value) -> Value:
        test = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        return test(sign, self.number(a), self.number(b))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.builder.select(condition, self.number(a), self.number(b))

    def declared(self, name: str, returns: Any, takes: Sequence[Any]) -> Value:
        module = self.builder.module
        return module.globals.get(name) or ir.Function(
            module, ir.FunctionType(returns, takes), name
        )

    def intrinsic(self, name: str, *args: Value) -> Value:
        suffix = f"v{self.width}f64" if self.width else "f64"
        function = self.declared(f"llvm.{name}.{suffix}", self.real, [self.real] * len(args))
        return self.builder.call(function, [self.number(arg) for arg in args])

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """Return Σ c[i] xⁱ, in two halves that do not wait for each other."""
        halves, x2 = [], self.mul(x, x)
        for part in (coefficients[::2], coefficients[1::2]):
            value: Value = part[-1]
            for c in part[-2::-1]:
                value = self.add(self.mul(value, x2), c)
            halves.append(value)
        return self.add(self.mul(halves[1], x), halves[0])

    def _nearest(self, x: Value, per: float) -> tuple[Value, Value]:
        """Return the integer nearest to x · per, as a double and in the low bits of an integer."""
        shifted = self.add(self.mul(x, per), _ROUNDER)
        return self.sub(shifted, _ROUNDER), self.builder.bitcast(shifted, self.whole)

    def _exp_parts(self, x: Value) -> tuple[Value, Value]:
        """Return 2ⁿ⁻¹ and eʳ - 1, for x = n log 2 + r between -708 and 710."""
        b = self.builder
        n, bits = self._nearest(x, 1 / math.log(2))
        r = self.sub(self.sub(x, self.mul(n, _LN2_HIGH)), self.mul(n, _LN2_LOW))
        series = self.polynomial(r, [1 / math.factorial(i) for i in range(2, 14)])
        half = b.shl(b.add(bits, self.integer(1022)), self.integer(52))
        return b.bitcast(half, self.real), self.add(self.mul(self.mul(r, r), series), r)

    def exp(self, x: Value) -> Value:
        """Return eˣ, and 0 below e⁻⁷⁰⁷: subnormal numbers would slow all that follows."""
        low = self.compare("<", x, -707.0)
        x = self.select(low, 0.0, self.select(self.compare(">", x, 710.0), 710.0, x))
        half, rest = self._exp_parts(x)
        return self.select(low, 0.0, self.mul(self.add(self.mul(rest, 2.0), 2.0), half))

    def tanh(self, x: Value) -> Value:
        size = self.intrinsic("fabs", x)
        size = self.select(self.compare(">", size, 20.0), 20.0, size)
        half, rest = self._exp_parts(self.mul(size, 2.0))
        power = self.mul(half, 2.0)
        grown = self.add(self.mul(power, rest), self.sub(power, 1.0))
        return self.intrinsic("copysign", self.div(grown, self.add(grown, 2.0)), x)

    def log_of_normal(self, x: Value) -> Value:
        """Return log x for a positive, finite x that is not subnormal."""
        b = self.builder
        bits = b.bitcast(x, self.whole)
        power = b.ashr(b.sub(bits, self.integer(_ROOT_HALF_BITS)), self.integer(52))
        m = b.bitcast(b.sub(bits, b.shl(power, self.integer(52))), self.real)
        rounder = b.bitcast(self.number(_ROUNDER), self.whole)
        n = self.sub(b.bitcast(b.add(power, rounder), self.real), _ROUNDER)
        # log m = 2 atanh s, with m between √½ and √2.
        s = self.div(self.sub(m, 1.0), self.add(m, 1.0))
        series = self.polynomial(self.mul(s, s), [2 / (2 * i + 1) for i in range(10)])
        return self.add(self.mul(n, math.log(2)), self.mul(s, series))

    def log(self, x: Value) -> Value:
        tiny = self.compare("<", x, 2.0**-1000)
        value = self.log_of_normal(self.select(tiny, self.mul(x, 2.0**100), x))
        value = self.select(tiny, self.sub(value, 100 * math.log(2)), value)
        value = self.select(self.compare("<", x, math.inf), value, x)
        edge = self.select(self.compare("==", x, 0.0), -math.inf, math.nan)
        return self.select(self.compare(">", x, 0.0), value, edge)

    def log1p(self, x: Value) -> Value:
        grown = self.add(x, 1.0)
        kept = self.sub(grown, 1.0)
        # x / kept restores what rounding 1 + x lost.
        factor = self.select(self.compare("==", kept, x), 1.0, self.div(x, kept))
        return self.select(self.compare("==", kept, 0.0), x, self.mul(self.log(grown), factor))

    def pow(self, x: Value, y: Value) -> Value:
        size = self.exp(self.mul(y, self.log(self.intrinsic("fabs", x))))
        half = self.mul(y, 0.5)
        even = self.compare("==", self.intrinsic("floor", half), half)
        whole = self.compare("==", self.intrinsic("floor", y), y)
        signed = self.select(even, size, self.select(whole, self.builder.fneg(size), math.nan))
        value = self.select(self.compare("<", x, 0.0), signed, size)
        one = self.builder.or_(self.compare("==", y, 0.0), self.compare("==", x, 1.0))
        return self.select(one, 1.0, value)

    def sincos(self, x: Value) -> tuple[Value, Value]:
        """Return sin x and cos x; NaN beyond 10¹⁴, where a double holds no angle to speak of."""
        n, quadrant = self._nearest(x, 2 / math.pi)
        r = self.select(self.compare("<", self.intrinsic("fabs", x), 1e14), x, math.nan)
        for part in _HALF_PI:
            r = self.intrinsic("fma", n, -part, r)
        return self._turned(r, quadrant)

    def sincos_of_turns(self, turns: Value) -> tuple[Value, Value]:
        """Return the sine and cosine of 2π · turns."""
        n, quadrant = self._nearest(turns, 4.0)
        return self._turned(self.mul(self.sub(turns, self.mul(n, 0.25)), 2 * math.pi), quadrant)

    def _turned(self, r: Value, quadrant: Value) -> tuple[Value, Value]:
        """Return the sine and cosine of r + quadrant · π/2, for |r| ≤ π/4."""
        b, r2 = self.builder, self.mul(r, r)
        odd, even = ([(-1) ** i / math.factorial(2 * i + k) for i in range(9)] for k in (1, 0))
        sine, cosine = self.mul(r, self.polynomial(r2, odd[:8])), self.polynomial(r2, even)
        swap = b.icmp_signed("!=", b.and_(quadrant, self.integer(1)), self.integer(0))

        def signed(value: Value, quarter: Value) -> Value:
            bit = b.shl(b.and_(quarter, self.integer(2)), self.integer(62))
            return b.bitcast(b.xor(b.bitcast(value, self.whole), bit), self.real)

        return (
            signed(b.select(swap, cosine, sine), quadrant),
            signed(b.select(swap, sine, cosine), b.add(quadrant, self.integer(1))),
        )
