"""Elementary functions on vectors. LLVM has no vector exp or log, so those are polynomials here."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from trialwise.compiler import expression as ex
from trialwise.compiler.machine.linking import has_feature
from trialwise.compiler.machine.precision import DOUBLE, POWER_SERIES
from trialwise.compiler.machine.vectors import INDEX, LANE, Vectors

FUSE = ("contract", "nsz")  # multiply-adds may fuse, and an addition of zero may be left out
# AVX-512: the single-precision numbers in a register, and the settings of its instructions.
REGISTER = 16
EVERY_LANE, USUAL_ROUNDING = ir.IntType(REGISTER)(-1), LANE(4)
ABOVE_FLOOR = 0b1001
AROUND_ONE = 0b1111  # a mantissa from 3/4 to 3/2, and NaN for a negative number


class Arithmetic(Vectors):
    def _intrinsic(self, name: str, x: Any) -> Any:
        return self.builder.call(self._declared(f"llvm.{name}.v{self.width}f{self.precision.bits}", self.floats), [x])

    def _multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        a, b, c = (self.constant(each) if isinstance(each, float) else each for each in (a, b, c))
        return self.builder.fadd(self.builder.fmul(a, b, flags=FUSE), c, flags=FUSE)

    def _compare(self, test: str, x: Any, limit: float) -> Any:
        return self.builder.fcmp_ordered(test, x, self.constant(limit))

    def _any(self, truths: Any) -> Any:
        mask = ir.IntType(self.width)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(truths, mask), mask(0))

    def any_outside(self, x: Any, low: float, high: float) -> Any:
        return self._any(self.builder.or_(self._compare("<", x, low), self._compare(">", x, high)))

    def _polynomial(self, x: Any, coefficients: Sequence[Any]) -> Any:
        """By Horner's rule in x², over pairs of terms: half the chain to wait on, for one more instruction."""
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        terms = [
            *(self._multiply_add(high, x, low) for low, high in pairs),
            *coefficients[len(coefficients) // 2 * 2 :],
        ]
        square = self.builder.fmul(x, x)
        if len(terms) > 3:
            return self._polynomial(square, terms)
        return functools.reduce(lambda total, term: self._multiply_add(total, square, term), reversed(terms))

    @property
    def _has_exponent_instructions(self) -> bool:
        """They halve the cost of exp and log. Double precision does without, to be the same on every CPU."""
        return self.precision is not DOUBLE and self.width % REGISTER == 0 and has_feature("avx512dq")

    def _avx512(self, name: str, *operands: Any, mode: int | None = None) -> Any:
        """An instruction on single precision, a register at a time."""
        one = self.with_width(REGISTER)
        rounding = () if mode is None else (LANE(mode),)
        parts = []
        for at in range(0, self.width, REGISTER):
            own = [one._picked(each, range(at, at + REGISTER)) for each in operands]
            arguments = *own, *rounding, one.constant(0.0), EVERY_LANE, USUAL_ROUNDING
            function = one._declared(f"llvm.x86.avx512.mask.{name}.ps.512", *(each.type for each in arguments))
            parts.append(self.builder.call(function, arguments))
        return self._joined(parts)

    def exp(self, x: Any) -> Any:
        builder, precision = self.builder, self.precision
        if self._has_exponent_instructions:
            power = builder.fmul(x, self.constant(1 / math.log(2)), flags=(*FUSE, "reassoc"))
            fraction = self._avx512("reduce", power, mode=ABOVE_FLOOR)
            return self._avx512("scalef", self._polynomial(fraction, POWER_SERIES), power)
        lowest, highest = precision.exp_limits
        x = builder.select(self._compare("<", x, lowest), self.constant(lowest), x)
        x = builder.select(self._compare(">", x, highest), self.constant(highest), x)
        # Adding this rounds to a whole number, and leaves that number, as an exponent, in the low bits.
        rounder = 1.5 * 2.0**precision.mantissa_bits + precision.exponent_bias
        shifted = self._multiply_add(x, 1 / math.log(2), rounder)
        exponent = builder.fsub(shifted, self.constant(rounder))
        rest = self._multiply_add(exponent, -math.log(2), x)
        power = builder.shl(builder.bitcast(shifted, self.integers), self._whole(precision.mantissa_bits))
        return builder.fmul(self._polynomial(rest, precision.exp_series), builder.bitcast(power, self.floats))

    def log(self, x: Any) -> Any:
        builder, precision = self.builder, self.precision
        if self._has_exponent_instructions:
            mantissa = self._avx512("getmant", x, mode=AROUND_ONE)
            return self._log_of(mantissa, builder.fsub(self._avx512("getexp", x), self._avx512("getexp", mantissa)))
        bits = builder.bitcast(x, self.integers)
        root_half = builder.bitcast(self.constant(math.sqrt(0.5)), self.integers)
        mantissa_bits = self._whole(precision.mantissa_bits)
        exponent = builder.ashr(builder.sub(bits, root_half), mantissa_bits)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, mantissa_bits)), self.floats)
        result = self._log_of(mantissa, builder.sitofp(exponent, self.floats))
        result = builder.select(self._compare("<", x, math.inf), result, x)
        edge = builder.select(self._compare("==", x, 0.0), self.constant(-math.inf), self.constant(math.nan))
        return builder.select(self._compare(">", x, 0.0), result, edge)

    def _log_of(self, mantissa: Any, exponent: Any) -> Any:
        builder = self.builder
        ratio = builder.fdiv(builder.fsub(mantissa, self.constant(1.0)), builder.fadd(mantissa, self.constant(1.0)))
        series = builder.fmul(ratio, self._polynomial(builder.fmul(ratio, ratio), self.precision.log_series))
        return self._multiply_add(exponent, math.log(2), series)

    def _library(self, name: str, x: Any) -> Any:
        """A function of the C library, lane by lane."""
        builder = self.builder
        function = self._declared(name, DOUBLE.float_type)
        result = self.in_double().converted(x)
        for lane in map(INDEX, range(self.width)):
            value = builder.call(function, [builder.extract_element(result, lane)])
            result = builder.insert_element(result, value, lane)
        return self.converted(result)

    def _uniform(self, seed: Any, counter: Any, stream: Any) -> Any:
        """The output function of the SplitMix64 generator. It needs double precision."""
        builder = self.builder
        seed, counter, stream = (builder.fptosi(each, self.integers) for each in (seed, counter, stream))
        position = builder.add(builder.mul(counter, self._whole(ex.UNIFORM_STREAMS)), stream)
        bits = builder.add(seed, builder.mul(position, self._whole(0x9E3779B97F4A7C15)))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, self._whole(shift))), self._whole(factor))
        return self._multiply_add(builder.sitofp(builder.lshr(bits, self._whole(12)), self.floats), 2.0**-52, 2.0**-53)
