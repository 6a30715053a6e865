"""Numba functions that are compiled once a machine, and the passing of arrays between compiled functions."""

import ctypes
import functools
import inspect
import math
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, codegen, compiler, serialize, types
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from trialwise.compiler.machine import store

# Division by zero gives inf, as in NumPy; multiply-adds may fuse; NaN and inf keep their meaning.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
CACHE_LINE = 64  # bytes
FLOAT = 8  # bytes


def _home(value: Any) -> str:
    """The name of the module that a global's code comes from, or "" if compiled code cannot call it."""
    if inspect.ismodule(value):
        return value.__name__
    if isinstance(value, Dispatcher | _Intrinsic):
        return value.__module__
    return ""


@functools.cache
def _source(module: str) -> str:
    """A digest of a module, of every module whose compiled functions it can call, and of the constants that they see.

    Numba freezes a global into the code, so one that is imported from any other module counts too.
    """
    pending, seen = [module, __name__], set()
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            pending += [home for home in map(_home, vars(sys.modules[name]).values()) if home.startswith("trialwise.")]
    parts = []
    for each in map(sys.modules.__getitem__, sorted(seen)):
        constants = {name: value for name, value in vars(each).items() if isinstance(value, int | float | range)}
        parts.append((Path(inspect.getfile(each)).read_bytes(), constants))
    return store.digest(parts)


class _StoreCache(caching.NullCache):
    """Numba's own cache raises on a damaged file, and misses an edit to a function in another file."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def _key(self, signature: Any, codegen: Any) -> str:
        arguments = str(numba.core.sigutils.normalize_signature(signature)[0])
        versions = sys.version, numba.__version__, np.__version__, codegen.magic_tuple()
        return store.digest(self.function.__qualname__, _source(self.function.__module__), arguments, versions)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # stored code needs Numba's runtime, but none of its compiler
        payload = store.read(self._key(sig, target_context.codegen()))
        return payload and compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            store.write(self._key(sig, cres.codegen), serialize.dumps(cres._reduce()))


class _OptimisedOnce(codegen.JITCodeLibrary):
    """Numba would optimise each function and then the whole twice, and unroll loops that gain nothing by it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = True
        tuning.loop_unrolling = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _OptimisedOnce(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Unfinished(_OptimisedOnce):
    """Code that is only linked into its callers, and is optimised and turned into machine code with them."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InnerCompiler(compiler.Compiler):
    """Numba would finish each function by itself, and then again as a part of each caller."""

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _Unfinished(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)

        def entry_point(*arguments: Any) -> None:
            raise TypeError(f"only compiled code can call {function.__qualname__}")

        context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


def inner(function: Any = None, **options: Any) -> Any:
    """A compiled function that only other compiled functions call, and that is stored as a part of them.

    It needs no wrapper for Python, and is compiled once, where Numba would do so for each constant argument.
    """
    if function is None:
        return functools.partial(inner, **options)
    options = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True} | options
    dispatcher = numba.njit(function, pipeline_class=_InnerCompiler, **options)
    dispatcher.add_overload = lambda result: dispatcher.overloads.update({result.signature.args: result})
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: template(tuple(map(types.unliteral, given)), named)
    return dispatcher


def jit(function: Any = None, **options: Any) -> Any:
    """`numba.njit` for a module-level function: cached in the store, and free of the interpreter's lock."""
    if function is None:
        return functools.partial(jit, **options)
    dispatcher = numba.njit(
        function, pipeline_class=_Compiler, nogil=True, no_cfunc_wrapper=True, **(OPTIONS | options)
    )
    dispatcher._cache = _StoreCache(function)
    # Compiled callers get the form that is quicker to compile.
    as_inner = inner(function, **options)
    dispatcher.get_call_template = as_inner.get_call_template
    dispatcher.get_overload = as_inner.get_overload
    return dispatcher


@functools.cache
def address_of(function: Callable[..., Any], signature: Any) -> int:
    """Compile a module-level function for calls from compiled code. It stays loaded for good."""
    compiled = CFunc(function, (signature.args, signature.return_type), {}, dict(OPTIONS), pipeline_class=_Compiler)
    compiled._cache = _StoreCache(function)
    compiled.compile()
    _loaded.append(compiled)
    return compiled.address


_loaded: list[Any] = []


class Arguments:
    """Arrays for compiled code, behind one pointer: `table` holds the address and size of each in turn."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self.arrays = [np.ascontiguousarray(array) for array in arrays]
        self.table = np.array([(array.ctypes.data, array.size) for array in self.arrays], dtype=np.int64).ravel()
        self.address = self.table.ctypes.data


def address(array: np.ndarray) -> int:
    """Of an array that is contiguous, writable and not empty. `array.ctypes.data` takes as long as 50 trials."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) if isinstance(shape, tuple) else int(shape)
    memory = np.empty(size + CACHE_LINE, dtype)
    skipped = -memory.ctypes.data % CACHE_LINE // memory.itemsize
    return memory[skipped : skipped + size].reshape(shape)


@intrinsic
def pointer(typing_context: Any, address: Any, dtype: Any) -> Any:
    """An integer address as a pointer to `dtype`."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@intrinsic
def call(typing_context: Any, function: Any, addresses: Any) -> Any:
    """Call the compiled function at an address with a tuple of pointers, any of which may be given as an integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            (builder.bitcast if each.type.is_pointer else builder.inttoptr)(each, cgutils.voidptr_t)
            for each in cgutils.unpack_tuple(builder, arguments[1])
        ]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(types.int64, addresses), emit


def _table_reader(kind: Any) -> Any:
    """Unlike `numba.carray`, it has nothing to compile, and serves functions without reference counts too."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, index = arguments
        entry = builder.gep(table, [builder.add(index, index)])
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(builder.load(entry), array.data.type)
        size = builder.load(cgutils.gep(builder, entry, 1))
        itemsize = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
        context.populate_array(array, data=data, shape=[size], strides=[itemsize], itemsize=itemsize, meminfo=None)
        return array._getvalue()

    return intrinsic(lambda typing_context, table, index: (kind(types.CPointer(types.int64), types.int64), emit))


# Inside compiled code, `floats(table, index)` is that array of an `Arguments` table, flat. It must have this type.
floats = _table_reader(types.float64[::1])
integers = _table_reader(types.int64[::1])


@inner(_nrt=False, fastmath={"reassoc"})
def sum_of(values: np.ndarray) -> float:
    """Inside compiled code, where `values.sum()` is slow to compile."""
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total
