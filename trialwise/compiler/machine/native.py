"""Numba functions that are compiled once a machine, and the passing of arrays between compiled functions."""

import functools
import inspect
import math
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, compiler, serialize, types
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from trialwise.compiler.machine import store

# Division by zero gives inf, as in NumPy; multiply-adds may fuse; NaN and inf keep their meaning.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
CACHE_LINE = 64  # bytes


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
        target_context.refresh()
        payload = store.read(self._key(sig, target_context.codegen()))
        return payload and compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            store.write(self._key(sig, cres.codegen), serialize.dumps(cres._reduce()))


def inner(function: Any = None, **options: Any) -> Any:
    """A compiled function that only other compiled functions call, and that is stored as a part of them.

    It needs no wrapper for Python, and is compiled once, where Numba would do so for each constant argument.
    """
    if function is None:
        return functools.partial(inner, **options)
    dispatcher = numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **(OPTIONS | options))
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: template(tuple(map(types.unliteral, given)), named)
    return dispatcher


def jit(function: Any = None, **options: Any) -> Any:
    """`numba.njit` for a module-level function: cached in the store, and free of the interpreter's lock."""
    if function is None:
        return functools.partial(jit, **options)
    dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **(OPTIONS | options))
    dispatcher._cache = _StoreCache(function)
    # Compiled callers get the form that is quicker to compile.
    as_inner = inner(function, **options)
    dispatcher.get_call_template = as_inner.get_call_template
    dispatcher.get_overload = as_inner.get_overload
    return dispatcher


@functools.cache
def address_of(function: Callable[..., Any], signature: Any) -> int:
    """Compile a module-level function for calls from compiled code. It stays loaded for good."""
    compiled = CFunc(function, (signature.args, signature.return_type), locals={}, options=dict(OPTIONS))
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
    """Call the compiled function at an address with a tuple of pointers, each given as an integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [builder.inttoptr(each, cgutils.voidptr_t) for each in cgutils.unpack_tuple(builder, arguments[1])]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(types.int64, addresses), emit


@jit
def floats(table: Any, index: int) -> np.ndarray:
    """Inside compiled code: array `index` of an `Arguments` table, flat. It must be float64."""
    return numba.carray(pointer(table[2 * index], np.float64), table[2 * index + 1])


@jit
def integers(table: Any, index: int) -> np.ndarray:
    """Inside compiled code: array `index` of an `Arguments` table, flat. It must be int64."""
    return numba.carray(pointer(table[2 * index], np.int64), table[2 * index + 1])


@inner(fastmath={"reassoc"})
def sum_of(values: np.ndarray) -> float:
    """Inside compiled code, where `values.sum()` is slow to compile."""
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total
