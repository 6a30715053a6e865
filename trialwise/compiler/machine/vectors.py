"""An LLVM function on vectors: its memory, loops and shuffles. LLVM lowers a vector of any width for any CPU."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from llvmlite import ir

from trialwise.compiler.machine.linking import has_feature, is_x86
from trialwise.compiler.machine.precision import DOUBLE, Precision

BYTE, LANE, INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)
FLUSH_SUBNORMALS = 0x8040  # in x86's control register


class _Splat(ir.Constant):
    """One constant in every lane, written once where llvmlite would write it for each."""

    def _get_reference(self) -> str:
        return f"splat ({self.constant[0]})"


class Vectors:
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

    def with_width(self, width: int) -> Self:
        """The same function, for vectors of another width."""
        other = copy.copy(self)
        other.width = width
        return other

    def in_double(self) -> Self:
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

    def _in_every_lane(self, kind: Any, value: Any) -> Any:
        return _Splat(kind, value)

    def constant(self, value: float) -> Any:
        return self._in_every_lane(self.floats, self.precision.constant(value))

    def _whole(self, value: int) -> Any:
        return self._in_every_lane(self.integers, ir.IntType(self.precision.bits)(value))

    def _declared(self, name: str, kind: Any, *more: Any) -> Any:
        return self.module.globals.get(name) or ir.Function(self.module, ir.FunctionType(kind, [kind, *more]), name)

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

    def _joined(self, parts: list[Any]) -> Any:
        """Vectors end to end. Their number is a power of two."""
        while len(parts) > 1:
            both = self.with_width(2 * parts[0].type.count)
            parts = [both._picked(a, range(both.width), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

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
