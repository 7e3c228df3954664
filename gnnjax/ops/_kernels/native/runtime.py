"""Calling a compiled kernel from XLA, on XLA's own threads and with no Python in between.

A kernel is `kernel(buffers, chunk, chunks)`. For each operand and then each result, `buffers` has
three words: its data, which copy under `vmap` to take, and its number of rows. The places of the
words below are those of the structs in xla/ffi/api/c_api.h.

XLA calls the handler. That makes a job with a task for each chunk of each copy, and asks XLA's pool
for helpers. The handler and the helpers then take tasks from the job until none is left.
"""

import ctypes
import functools
import hashlib
import re
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jaxlib
from llvmlite import ir

from gnnjax.ops._kernels.native.cache import read_or_compile
from gnnjax.ops._kernels.native.code import I32, I64, Code, Word, compile_module, load

_KNOWN_VERSIONS = [(0, minor) for minor in range(1, 7)]  # of XLA's interface

# Words in a call's frame.
_EXTENSION = 1
_API = 2
_CONTEXT = 3
_NUM_OPERANDS = 7
_OPERANDS = 9
_NUM_RESULTS = 12
_RESULTS = 14
# Words in a buffer.
_DTYPE = 2
_DATA = 3
_RANK = 4
_SHAPE = 5
# Words in the table of XLA's functions.
_DESTROY_ERROR = 8
_SCHEDULE = 17
_COUNT_THREADS = 18
# Words in our job. Its holders are the threads that may still read it.
_FRAME, _KERNEL, _NUM_TASKS, _NUM_TAKEN, _NUM_DONE, _NUM_HOLDERS = range(6)
_JOB_BYTES = 48

# XLA's codes for two dtypes.
_INT32 = 4
_FLOAT32 = 11

_MADV_HUGEPAGE = 14
_PAGE_BYTES = 4096
_LARGE_RESULT_BYTES = 2**22

_LOCK = threading.Lock()
_REGISTERED: set[str] = set()


class Buffer(NamedTuple):
    """An operand or a result of one copy under `vmap`, as a kernel sees it.

    Attributes:
        data: The address of its first row.
        rows: Its number of rows.
        row_bytes: The size of a row.
    """

    data: Word
    rows: Word
    row_bytes: int

    @classmethod
    def at(cls, buffers: Word, index: int, row_bytes: int) -> "Buffer":
        """Reads the array that has this index from a kernel's `buffers`."""
        data = buffers[3 * index]
        copy = buffers[3 * index + 1]
        rows = buffers[3 * index + 2]
        return cls(data + copy * rows * row_bytes, rows, row_bytes)

    def row(self, index: Any) -> Word:
        """Returns the address of the nearest row that there is, so that no index leads outside."""
        nearest = self.data.code.word(index).clamp(self.rows - 1)
        return self.data + nearest * self.row_bytes


@functools.cache
def ffi_version() -> tuple[int, ...] | None:
    """Returns the version of XLA's interface, or None unless its structs are known to fit."""
    header = Path(jaxlib.__file__).parent / "include/xla/ffi/api/c_api.h"
    if not header.exists():
        return None
    numbers = re.findall(r"#define XLA_FFI_API_M..OR (\d+)", header.read_text(encoding="utf-8"))
    major_and_minor = tuple(int(number) for number in numbers)
    return major_and_minor if major_and_minor in _KNOWN_VERSIONS else None


def register(identity: object, write: Callable[[Code], None]) -> str:
    """Compiles the kernel that `write` writes, once, and returns its name for `call`.

    The name is a hash of `identity`, which must tell the kernel in full. It is the same in every
    process, so a program from JAX's persistent cache finds its kernels.
    """
    name = f"gnnjax_{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
    with _LOCK:
        if name not in _REGISTERED:
            machine_code = read_or_compile(name, lambda: _compile_kernel(name, write))
            _load_runtime()
            function = ctypes.CFUNCTYPE(None)(load(machine_code, name))
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(function), platform="cpu")
            _REGISTERED.add(name)
    return name


def call(name: str, chunks: int, results: Sequence[Any], *operands: Any) -> list[jax.Array]:
    """Runs a registered kernel for each chunk. No operand or result may be empty."""
    # The shape of this last operand tells the handler the chunks, and the levels of vmap.
    marker = jnp.zeros(chunks, jnp.uint8)
    return list(jax.ffi.ffi_call(name, results, vmap_method="expand_dims")(*operands, marker))


def _compile_kernel(name: str, write: Callable[[Code], None]) -> bytes:
    """Returns the machine code of the kernel that `write` writes, with `name` as its entry."""
    module = ir.Module()
    kernel = Code(module, "kernel", 3)
    write(kernel)
    kernel.function.linkage = "internal"
    kernel.return_()

    # What XLA calls passes its frame and this kernel to the handler, which all share.
    entry = Code(module, name, 1)
    (frame,) = entry.arguments
    handler = entry.address("gnnjax_run", 2)
    entry.return_(handler(frame, entry.address("kernel", 3)))
    return compile_module(module)


@functools.cache
def _load_runtime() -> None:
    """Compiles the functions that all the kernels share, which hold this process's addresses."""
    module = ir.Module()
    _write_task(Code(module, "gnnjax_task", 3))
    _write_helper(Code(module, "gnnjax_help", 1))
    _write_handler(Code(module, "gnnjax_run", 2))
    load(compile_module(module), "gnnjax_run")


def _libc(code: Code, name: str) -> Word:
    """Returns the address of a function of the C library."""
    return code.word(ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value)


def _read_task_counts(frame: Word) -> tuple[Word, Word, Word]:
    """Reads a call's chunks, its levels of `vmap`, and a shape that begins with their sizes.

    `frame` is the address of XLA's call frame. The results are the number of chunks, the number of
    levels, and the address of the first result's shape.
    """
    marker = frame[_OPERANDS][frame[_NUM_OPERANDS] - 1]
    num_levels = marker[_RANK] - 1
    num_chunks = marker[_SHAPE][num_levels]
    first_result_shape = frame[_RESULTS][0][_SHAPE]
    return num_chunks, num_levels, first_result_shape


def _product(shape: Word, count: Word) -> Word:
    """Multiplies the first `count` sizes of a shape.

    `shape` is the address of the sizes, which are 64-bit words. A `count` of 0 gives 1.
    """
    total = shape.code.words(1)
    with shape.code.for_loop(0, count) as axis:
        total[0] *= shape[axis]
    return total[0]


def _write_task(code: Code) -> None:
    """Writes `task(frame, kernel, task)`, which runs the kernel for one chunk of one copy."""
    frame, kernel, task = code.arguments
    num_chunks, num_levels, level_sizes = _read_task_counts(frame)
    num_operands = frame[_NUM_OPERANDS] - 1  # without the marker
    num_arrays = num_operands + frame[_NUM_RESULTS]
    buffers = Word(code, code.ptrtoint(code.alloca(I64, (num_arrays * 3).value), I64))
    with code.for_loop(0, num_arrays) as index:
        operands = frame[_OPERANDS]
        results = frame[_RESULTS] - num_operands * 8  # moved, so that the same index serves
        buffer = (index < num_operands).choose(operands, results)[index]
        copy = _find_copy(buffer, task // num_chunks, num_levels, level_sizes)
        for offset, word in enumerate((buffer[_DATA], copy[0], buffer[_SHAPE][num_levels])):
            buffers[index * 3 + offset] = word
    kernel(buffers, task % num_chunks, num_chunks)
    code.return_()


def _find_copy(buffer: Word, call_copy: Word, num_levels: Word, level_sizes: Word) -> Word:
    """Finds which copy of a buffer belongs to a copy of the call, and returns that word's address.

    They differ where the buffer is broadcast along a level of `vmap`, and so has a size of 1 there.
    A copy is one element of the batch under `vmap`, numbered in row-major order, so `result[0]` is
    the buffer's number for `call_copy`. `level_sizes` is the address of the call's `num_levels`
    batch sizes.
    """
    code = buffer.code
    remainder = code.words(call_copy)
    copy = code.words(0)
    with code.for_loop(0, num_levels) as level:
        size = buffer[_SHAPE][level]
        inner_copies = _product(level_sizes + (level + 1) * 8, num_levels - level - 1)
        next_copy = copy[0] * size + remainder[0] // inner_copies % size
        next_remainder = remainder[0] % inner_copies
        copy[0] = next_copy
        remainder[0] = next_remainder
    return copy


def _run_tasks(code: Code, job: Word) -> None:
    """Writes a loop that takes a job's tasks and runs them, until none is left."""
    num_taken = job + _NUM_TAKEN * 8
    with code.while_loop(num_taken.add_atomically(1), lambda task: task < job[_NUM_TASKS]) as task:
        code.address("gnnjax_task", 3)(job[_FRAME], job[_KERNEL], task.value)
        (job + _NUM_DONE * 8).add_atomically(1)
        task.value = num_taken.add_atomically(1)


def _release(code: Code, job: Word) -> None:
    """Writes code that gives up one hold on a job, and frees the job if that was the last."""
    with code.when((job + _NUM_HOLDERS * 8).add_atomically(-1).equals(1)):
        _libc(code, "free")(job)


def _write_helper(code: Code) -> None:
    """Writes `help(job)`, which a thread of XLA's pool runs.

    One that starts late finds no task left, and so never touches the frame, which may be gone.
    """
    (job,) = code.arguments
    _run_tasks(code, job)
    _release(code, job)
    code.return_()


def _write_handler(code: Code) -> None:
    """Writes `run(frame, kernel)`, which shares out a call's tasks and returns when all are done.

    It runs tasks too, and waits only for those under way, so a busy pool cannot block it.
    """
    frame, kernel = code.arguments
    _answer_version_query(code, frame)
    if sys.platform == "linux":
        _ask_for_huge_pages(code, frame)

    num_chunks, num_levels, level_sizes = _read_task_counts(frame)
    num_tasks = num_chunks * _product(level_sizes, num_levels)
    num_threads = code.words(1)  # it stays 1 if XLA has no pool
    _call_xla(frame, _COUNT_THREADS, num_threads)
    num_helpers = (num_threads[0].at_most(num_tasks) - 1).clamp(num_tasks)

    # The job is on the heap, since a helper may start after this function has returned.
    job = _libc(code, "malloc")(_JOB_BYTES)
    for index, word in enumerate((frame, kernel, num_tasks, 0, 0, num_helpers + 1)):
        job[index] = word
    with code.for_loop(0, num_helpers):
        has_failed = _call_xla(frame, _SCHEDULE, code.address("gnnjax_help", 1), job)
        with code.when(has_failed):  # that helper will never release the job
            _release(code, job)

    _run_tasks(code, job)
    with code.while_loop(0, lambda _: (job + _NUM_DONE * 8).add_atomically(0) < num_tasks):
        _libc(code, "sched_yield")()
    _release(code, job)
    code.return_()


def _answer_version_query(code: Code, frame: Word) -> None:
    """Writes code that answers and returns, if XLA calls only to ask for our version."""
    extension = frame[_EXTENSION]
    with code.when(extension >= 1):
        asks_for_metadata = (extension + 8).read(I32).equals(1)
        with code.when(asks_for_metadata):
            # The extension's fourth word points to the metadata, with the version at byte 24.
            for index, number in enumerate(ffi_version() or ()):
                (extension[3] + 24 + 4 * index).write(number, I32)
            code.return_()


def _call_xla(frame: Word, function: int, *arguments: Any) -> Word:
    """Calls one of XLA's functions on the call's context, and tells whether it failed.

    `function` is the function's index in XLA's table, such as `_SCHEDULE`, and `arguments` are the
    words that follow the context in its struct. The error of a failed call is freed.
    """
    code = frame.code
    address = frame[_API][function]
    # Each takes one struct, which begins with its own size and an empty extension.
    struct_bytes = 8 * (3 + len(arguments))
    error = address(code.words(struct_bytes, 0, frame[_CONTEXT], *arguments))
    with code.when(error >= 1):
        frame[_API][_DESTROY_ERROR](code.words(24, 0, error))
    return error >= 1


def _ask_for_huge_pages(code: Code, frame: Word) -> None:
    """Writes code that asks Linux for huge pages under each large result of 32-bit numbers.

    XLA takes fresh small pages for a large result, and their faults cost as much as a sum.
    """
    with code.for_loop(0, frame[_NUM_RESULTS]) as index:
        result = frame[_RESULTS][index]
        num_bytes = _product(result[_SHAPE], result[_RANK]) * 4
        dtype = (result + _DTYPE * 8).read(I32)
        has_32_bits = dtype.equals(_INT32) ^ dtype.equals(_FLOAT32)
        with code.when(has_32_bits & (num_bytes >= _LARGE_RESULT_BYTES)):
            # The advice covers the whole pages that lie within the result.
            start = (result[_DATA] + _PAGE_BYTES - 1) & -_PAGE_BYTES
            length = (num_bytes - _PAGE_BYTES) & -_PAGE_BYTES
            _libc(code, "madvise")(start, length, _MADV_HUGEPAGE)
