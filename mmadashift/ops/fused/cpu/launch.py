"""Compiles kernels, keeps them on disk, and runs them on torch's own threads.

A kernel does a range of tasks. Its job is a record of sizes and addresses.
Numba's `parallel` would start a second pool, whose idle threads spin against torch's.
"""

import ctypes
import struct
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .simd import LANES, intrinsic

_HELPER: dict[str, Any] = dict(error_model="numpy", no_cpython_wrapper=True)
inlined: Any = numba.njit(forceinline=True, **_HELPER)
called: Any = numba.njit(**_HELPER)

# Below this many values, waking the other threads costs more than they save.
_SERIAL_LIMIT = 1 << 15
_NUMBERS = (int, bool, float)

# Symbols are looked up among the libraries that torch links, which finds its OpenMP runtime.
_openmp = ctypes.CDLL(torch._C.__file__)
_openmp.GOMP_parallel.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint]
_TEAM_QUERIES = [
    ctypes.cast(function, ctypes.c_void_p).value
    for function in (_openmp.omp_get_thread_num, _openmp.omp_get_num_threads)
]
# Every job begins with these.
_HEADER = ("kernel", "tasks", "scratch_start", "scratch_bytes", "thread_number", "thread_count")
_KERNEL_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 3)


class Kernel:
    """`function(job, begin, end, scratch)` compiled for these fields: integers, but for `eps`."""

    def __init__(self, function: Any, fields: Sequence[str], variant: str = "") -> None:
        codes = {name: "d" if name == "eps" else "q" for name in (*_HEADER, *fields)}
        self._pack = struct.Struct("".join(codes.values())).pack
        # Numba's cache watches only the function's own file. And with a file for each variant,
        # processes that compile different ones at the same time cannot mix them up.
        function.__qualname__ = f"{function.__name__}_{variant}_{_source_digest()}"
        record = numba.from_dtype(np.dtype(list(codes.items())))
        signature = types.void(record, types.int64, types.int64, types.int64)
        self._compiled = numba.cfunc(signature, cache=True, error_model="numpy")(function)
        self._address = self._compiled.address
        self._call = _KERNEL_TYPE(cast(int, self._address))

    def __call__(self, values: Sequence[Any], tasks: int, work: int, scratch: int = 0) -> None:
        """Run `tasks`, which touch `work` values in all, with `scratch` zeros for each thread.

        Among `values`, a tensor stands for its address, and None for 0.
        """
        threads = 1 if work < _SERIAL_LIMIT else min(torch.get_num_threads(), max(tasks, 1))
        memory = np.zeros((threads, scratch + LANES), np.float32) if scratch else None
        start, size = (0, 0) if memory is None else (memory.ctypes.data, memory.strides[0])
        fields = [0 if v is None else v if type(v) in _NUMBERS else v.data_ptr() for v in values]
        job = self._pack(self._address, tasks, start, size, *_TEAM_QUERIES, *fields)
        if threads == 1:
            # Forked loader workers come here, where OpenMP would not survive.
            self._call(job, 0, tasks, start)
        else:
            _openmp.GOMP_parallel(_share_kernel().address, job, threads, 0)


@cache
def _source_digest() -> str:
    folder = Path(__file__).parent
    ops = folder.parents[1]
    files = [*folder.glob("*.py"), folder.parent / "plan.py", *ops.glob("*.py")]
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sorted(files))):08x}"


@intrinsic
def private(typing: Any, job: Any) -> Any:
    """A copy of a job that no store can touch, so that its fields may stay in registers."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return cgutils.alloca_once_value(builder, builder.load(operands[0]))

    return job(job), emit


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a C function with a tuple of arguments. The result is an int, if it has one."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = cgutils.unpack_tuple(builder, operands[1])
        function = ir.FunctionType(ir.IntType(32), [value.type for value in values])
        return builder.call(builder.inttoptr(operands[0], function.as_pointer()), values)

    return types.int32(types.int64, arguments), emit


@cache
def _share_kernel() -> Any:
    def do_share(team: Any) -> None:
        thread, threads = _call(team.thread_number, ()), _call(team.thread_count, ())
        first, end = team.tasks * thread // threads, team.tasks * (thread + 1) // threads
        _call(team.kernel, (team, first, end, team.scratch_start + thread * team.scratch_bytes))

    header = np.dtype([(name, np.int64) for name in _HEADER])
    return numba.cfunc(types.void(numba.from_dtype(header)), cache=True)(do_share)
