"""How numba compiles and caches this package's kernels."""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = Path(__file__).parents[1]
# Full fastmath would make NaN checks lie.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # numba reads this setting while it decorates, and other libraries' kernels must not see ours.
    users_choice = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_root() / _source_key(function.__module__))
    try:
        return cast(Function, numba.njit(cache=True, no_cfunc_wrapper=True, **OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_choice


def inline(function: Function) -> Function:
    """Compile a function that only kernels call. It counts no references, so cannot allocate."""
    options = {
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "_nrt": False,
        "forceinline": True,
    }
    return cast(Function, numba.njit(**options, **OPTIONS)(function))


@functools.cache
def cpu_has(feature: str) -> bool:
    """Whether kernels may use an instruction set, by LLVM's name for it."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def register_lanes() -> int:
    """The float32s in a register. A formula on wider vectors would run out of registers."""
    return 16 if cpu_has("avx512f") else 8 if cpu_has("avx") else 4


def cache_root() -> Path:
    """The folder of compiled kernels. It is safe to delete."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache) / PACKAGE.name


@functools.cache
def _source_key(module: str) -> str:
    """A hash of a module and all it imports from us: numba misses edits to other files."""
    modules, digest = [module], hashlib.sha256()
    for name in modules:
        source, imports = _read_module(name)
        digest.update(source)
        modules.extend(other for other in imports if other not in modules)
    return digest.hexdigest()[:16]


@functools.cache
def _read_module(module: str) -> tuple[bytes, list[str]]:
    path = PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_bytes() if path.is_file() else b""
    statement = rf"^from ({PACKAGE.name}\S*) import (\([^)]*\)|.*)"
    imports = []
    for origin, names in re.findall(statement, source.decode(), re.MULTILINE):
        if PACKAGE.parent.joinpath(*origin.split(".")).is_dir():
            imports += [f"{origin}.{name}" for name in re.findall(r"\w+", names)]
        else:
            imports.append(origin)
    return source, list(dict.fromkeys(imports))
