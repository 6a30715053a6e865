"""From LLVM text to machine code in this process, through the store."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler_lock, config

from trialwise.compiler.machine import store

_loaded: dict[str, tuple[int, Any]] = {}


@functools.cache
def _cpu() -> tuple[str, str]:
    """The CPU that Numba compiles for, which NUMBA_CPU_NAME can override."""
    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return config.CPU_NAME or llvm.get_host_cpu_name(), features


def has_feature(name: str) -> bool:
    return f"+{name}" in _cpu()[1].split(",")


def is_x86() -> bool:
    return llvm.get_process_triple().startswith("x86_64")


@functools.cache
def _compiler_version() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return store.digest(sources, _cpu(), llvm.get_process_triple(), llvm.llvm_version_info)


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=3, jit=True)


def _compile(text: str) -> bytes:
    machine = _target_machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)  # the code is straight, so more buys nothing
    tuning.loop_vectorization = tuning.loop_unrolling = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def function_address(identity: object, emit: Callable[[str], str]) -> int:
    """The function that `emit(name)` writes. `identity` must determine it; `emit` runs only if it is not stored."""
    key = store.digest(identity, _compiler_version())
    with compiler_lock.global_compiler_lock:
        if key not in _loaded:
            name = f"trialwise_{key}"
            if (code := store.read(key)) is None:
                store.write(key, code := _compile(emit(name)))
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[key] = engine.get_function_address(name), engine
        return _loaded[key][0]
