"""Expressions as LLVM instructions on vectors, one sequence, draw or particle a lane.

LLVM lowers a vector of any width for any CPU. It has no vector exp or log, so those are polynomials here.
"""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.machine.linking import has_feature, is_x86
from trialwise.compiler.machine.precision import DOUBLE, POWER_SERIES, Precision

BYTE, LANE, INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)
FUSE = ("contract", "nsz")  # multiply-adds may fuse, and an addition of zero may be left out
FLUSH_SUBNORMALS = 0x8040  # in x86's control register
# AVX-512: the single-precision numbers in a register, and the settings of its instructions.
REGISTER = 16
EVERY_LANE, USUAL_ROUNDING = ir.IntType(REGISTER)(-1), LANE(4)
ABOVE_FLOOR = 0b1001
AROUND_ONE = 0b1111  # a mantissa from 3/4 to 3/2, and NaN for a negative number


class _Splat(ir.Constant):
    """One constant in every lane, written once where llvmlite would write it for each."""

    def _get_reference(self) -> str:
        return f"splat ({self.constant[0]})"


class Lanes:
    """Builds one function whose arguments are all pointers."""

    def __init__(self, name: str, arguments: int, width: int, precision: Precision = DOUBLE) -> None:
        self.module = ir.Module(name)
        self.width = width
        self.precision = precision
        self.function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [BYTE.as_pointer()] * arguments), name)
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        # Only a variable that it cannot remove makes LLVM align the stack, and a vector spilled across two cache
        # lines can halve the speed.
        anchor = self.builder.alloca(BYTE)
        anchor.align = 64
        self.builder.asm(ir.FunctionType(ir.VoidType(), [anchor.type]), "", "r", [anchor], side_effect=True)

    @property
    def floats(self) -> Any:
        return ir.VectorType(self.precision.float_type, self.width)

    @property
    def integers(self) -> Any:
        return ir.VectorType(ir.IntType(self.precision.bits), self.width)

    def with_width(self, width: int) -> "Lanes":
        """The same function, for vectors of another width."""
        other = copy.copy(self)
        other.width = width
        return other

    def in_double(self) -> "Lanes":
        """The same function, for vectors of doubles."""
        other = copy.copy(self)
        other.precision = DOUBLE
        return other

    def converted(self, vector: Any) -> Any:
        """A vector of either precision in this one."""
        convert = self.builder.fpext if self.precision is DOUBLE else self.builder.fptrunc
        return convert(vector, self.floats)

    @contextlib.contextmanager
    def without_subnormals(self) -> Iterator[None]:
        """In single precision a decaying value soon becomes subnormal, which many x86 CPUs take 100 cycles over."""
        if self.precision is DOUBLE or not is_x86():
            yield
            return
        builder = self.builder
        saved = self.variable(LANE(0))
        signature = ir.FunctionType(ir.VoidType(), [saved.type])
        read, write = (ir.Function(self.module, signature, f"llvm.x86.sse.{each}mxcsr") for each in ("st", "ld"))
        builder.call(read, [saved])
        builder.call(write, [self.variable(builder.or_(builder.load(saved), LANE(FLUSH_SUBNORMALS)))])
        yield
        builder.call(write, [saved])

    def finish(self) -> str:
        self.builder.ret_void()
        return str(self.module)

    # Memory. Offsets count elements.

    def index(self, *terms: Any) -> Any:
        """The sum of the terms, where a tuple stands for a product."""
        total = INDEX(0)
        for term in terms:
            product = INDEX(1)
            for factor in term if isinstance(term, tuple) else (term,):
                product = self.builder.mul(product, INDEX(factor) if isinstance(factor, int) else factor)
            total = self.builder.add(total, product)
        return total

    def _address(self, base: Any, offset: Any, kind: Any) -> Any:
        element = getattr(kind, "element", kind)
        start = self.builder.bitcast(base, element.as_pointer())
        return self.builder.bitcast(self.builder.gep(start, [self.index(offset)]), kind.as_pointer())

    def load(self, base: Any, offset: Any, kind: Any = None) -> Any:
        return self.builder.load(self._address(base, offset, kind or self.floats), align=1)

    def store(self, value: Any, base: Any, offset: Any) -> None:
        self.builder.store(value, self._address(base, offset, value.type), align=1)

    def load_doubles(self, base: Any, offset: Any) -> Any:
        return self.converted(self.in_double().load(base, offset))

    def store_doubles(self, vector: Any, base: Any, offset: Any) -> None:
        self.store(self.in_double().converted(vector), base, offset)

    def load_bytes(self, base: Any, offset: Any) -> Any:
        return self.builder.sitofp(self.load(base, offset, ir.VectorType(BYTE, self.width)), self.floats)

    def load_shared(self, base: Any, offset: Any) -> Any:
        """One double, in every lane."""
        return self.tiled(self.with_width(1).load_doubles(base, offset))

    def whole_numbers(self, vector: Any) -> list[Any]:
        """Each lane's value, as an index."""
        lanes = (self.builder.extract_element(vector, INDEX(lane)) for lane in range(self.width))
        return [self.builder.fptosi(each, INDEX) for each in lanes]

    def gather(self, base: Any, offsets: Sequence[Any]) -> Any:
        """Each lane from an offset of its own."""
        vector = self.constant(0.0)
        for lane, offset in enumerate(offsets):
            vector = self.builder.insert_element(vector, self.load(base, offset, self.floats.element), INDEX(lane))
        return vector

    def scatter(self, vector: Any, base: Any, offsets: Sequence[Any]) -> None:
        for lane, offset in enumerate(offsets):
            self.store(self.builder.extract_element(vector, INDEX(lane)), base, offset)

    def gatherer(self, indices: Any, offset: Any, size: Any) -> Callable[[Any, Any], Any]:
        """Loads the entries at `indices[offset:]` from a row of `size`. Indices rise by 0 or 1 a lane, so eight lanes
        take one load and a shuffle, where a true gather would take a load each."""
        builder, eight, windows = self.builder, self.with_width(8), []
        for at in range(0, self.width, 8):
            own = eight.load(indices, self.index(offset, at), eight.integers)
            first, last = builder.extract_element(own, INDEX(0)), builder.sub(size, INDEX(8))
            first = builder.select(builder.icmp_signed("<", first, last), first, last)
            windows.append((first, builder.sub(own, eight.tiled(builder.bitcast(first, ir.VectorType(INDEX, 1))))))

        def gather(base: Any, row: Any) -> Any:
            parts = [eight._permuted(eight.load(base, self.index(row, first)), within) for first, within in windows]
            return self._joined(parts)

        return gather

    def _permuted(self, vector: Any, lanes: Any) -> Any:
        """The vector's entries in an order that is known only when it runs."""
        builder, result = self.builder, vector
        if self.width == 8 and has_feature("avx512f"):  # LLVM does not find this instruction by itself
            permute = self._declared("llvm.x86.avx512.permvar.df.512", self.floats, self.integers)
            return builder.call(permute, [vector, lanes])
        for lane in map(INDEX, range(self.width)):
            value = builder.extract_element(vector, builder.extract_element(lanes, lane))
            result = builder.insert_element(result, value, lane)
        return result

    def _picked(self, vector: Any, lanes: Iterable[int], then: Any = None) -> Any:
        return self.builder.shuffle_vector(
            vector, then or vector, ir.VectorType(LANE, self.width)(list(map(LANE, lanes)))
        )

    def tiled(self, narrower: Any) -> Any:
        """A narrower vector, repeated to this width."""
        return self._picked(narrower, (lane % narrower.type.count for lane in range(self.width)))

    def folded(self, wider: Any) -> Any:
        """A wider vector, cut into parts of this width and summed."""
        parts = (self._picked(wider, range(at, at + self.width)) for at in range(0, wider.type.count, self.width))
        return functools.reduce(self.builder.fadd, parts)

    def array(self, table: Any, position: int) -> Any:
        """The start of an array in an `Arguments` table."""
        return self.builder.inttoptr(self.load(table, 2 * position, INDEX), BYTE.as_pointer())

    def array_size(self, table: Any, position: int) -> Any:
        return self.load(table, 2 * position + 1, INDEX)

    def variable(self, value: Any) -> Any:
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.function.entry_basic_block)
            place = self.builder.alloca(value.type)
        self.builder.store(value, place)
        return place

    @contextlib.contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        builder = self.builder
        counter = self.variable(INDEX(0))
        test, body, done = (self.function.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        position = builder.load(counter)
        builder.cbranch(builder.icmp_signed("<", position, count), body, done)
        builder.position_at_end(body)
        yield position
        builder.store(builder.add(position, INDEX(1)), counter)
        builder.branch(test)
        builder.position_at_end(done)

    # Arithmetic.

    def _in_every_lane(self, kind: Any, value: Any) -> Any:
        return _Splat(kind, value)

    def constant(self, value: float) -> Any:
        return self._in_every_lane(self.floats, self.precision.constant(value))

    def _whole(self, value: int) -> Any:
        return self._in_every_lane(self.integers, ir.IntType(self.precision.bits)(value))

    def _declared(self, name: str, kind: Any, *more: Any) -> Any:
        return self.module.globals.get(name) or ir.Function(self.module, ir.FunctionType(kind, [kind, *more]), name)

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

    def _joined(self, parts: list[Any]) -> Any:
        """Vectors end to end. Their number is a power of two."""
        while len(parts) > 1:
            both = self.with_width(2 * parts[0].type.count)
            parts = [both._picked(a, range(both.width), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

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

    def _instruction(self, node: Expr, args: list[Any]) -> Any:
        builder = self.builder
        match node.op:
            case "constant":
                return self.constant(node.detail)
            case "add" | "multiply":
                return (builder.fadd if node.op == "add" else builder.fmul)(*args, flags=FUSE)
            case "negate":
                return builder.fneg(args[0], flags=FUSE)
            case "reciprocal":
                # A root and a division would queue for the one divider, so single precision may refine an estimate.
                may_estimate = node.args[0].op == "sqrt" and self.precision is not DOUBLE and self.width > 1
                return builder.fdiv(
                    self.constant(1.0), args[0], flags=("arcp", "afn", "ninf", *FUSE) if may_estimate else ()
                )
            case "less" | "equal":
                return builder.fcmp_ordered("<" if node.op == "less" else "==", *args)
            case "divide":
                return builder.fdiv(*args)
            case "and":
                return builder.and_(*args)
            case "not":
                return builder.not_(args[0])
            case "select":
                return builder.select(*args)
            case "abs" | "sqrt" | "floor":
                return self._intrinsic("fabs" if node.op == "abs" else node.op, args[0])
            case "exp" | "log":
                return getattr(self, node.op)(args[0])
            case "uniform":
                return self._uniform(*args)
            case "library":
                return self._library(node.detail, args[0])
            case "stated" | "block":
                return args[0]
        raise KeyError(f"no value was given for {node}")

    def evaluate(self, roots: Iterable[Expr], known: dict[Expr, Any]) -> list[Any]:
        """Emit what the roots need beyond the `known` values, and add it to them."""
        roots = list(roots)
        nodes = ex.in_order(roots, known, below=lambda node: () if node.op == "shortcut" else ex.operands(node))
        for node in nodes:
            if node.op == "shortcut" and node not in known:
                self._branch([each for each in nodes if each.op == "shortcut" and each.args[0] is node.args[0]], known)
            elif node not in known:
                known[node] = self._instruction(node, [known[each] for each in ex.operands(node)])
        return [known[root] for root in roots]

    def _branch(self, shortcuts: list[Expr], known: dict[Expr, Any]) -> None:
        """Emit some shortcuts that have one condition."""
        (truth, *_), quick, exact = zip(*(each.args for each in shortcuts), strict=True)
        if self.precision is DOUBLE:
            known.update(zip(shortcuts, self.evaluate(exact, known), strict=True))
            return
        # What both ways need comes first, so that the code after them can use it too.
        of_exact = set(ex.in_order(exact, known))
        self.evaluate([node for node in ex.in_order(quick, known) if node in of_exact], known)
        fails = self._any(self._compare("==", self.evaluate([truth], known)[0], 0.0))
        results = [self.variable(self.constant(0.0)) for _ in shortcuts]
        with self.builder.if_else(fails, likely=False) as ways:
            for way, values in zip(ways, (exact, quick), strict=True):
                with way:
                    for value, result in zip(self.evaluate(values, dict(known)), results, strict=True):
                        self.builder.store(value, result)
        known.update(zip(shortcuts, map(self.builder.load, results), strict=True))
