"""Calling a compiled kernel from XLA, on XLA's own threads and with no Python in between.

A kernel is `kernel(buffers, chunk, chunks)`. For each operand and then each result, `buffers` has
three words: its data, which copy under `vmap` to take, and its number of rows. The places of the
words below are those of the structs in xla/ffi/api/c_api.h.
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

from gnnjax.ops._kernels.native.code import I32, I64, Code, Word, load

_KNOWN_VERSIONS = [(0, minor) for minor in range(1, 7)]  # of XLA's interface
_EXTENSION, _API, _CONTEXT, _OPERANDS, _RESULTS = 1, 2, 3, 7, 12  # in a call's frame
_DTYPE, _DATA, _RANK, _SHAPE = 2, 3, 4, 5  # in a buffer
_DESTROY_ERROR, _SCHEDULE, _COUNT_THREADS = 8, 17, 18  # in the table of XLA's functions
_FRAME, _KERNEL, _TASKS, _TAKEN, _DONE, _HOLDERS = range(6)  # in our job
_INT32, _FLOAT32, _MADV_HUGEPAGE, _PAGE, _LARGE = 4, 11, 14, 4096, 2**22

_LOCK, _REGISTERED = threading.Lock(), set[str]()


class Buffer(NamedTuple):
    """An array of one copy, as a kernel sees it."""

    data: Word
    rows: Word
    row_bytes: int

    @classmethod
    def of(cls, buffers: Word, index: int, row_bytes: int) -> "Buffer":
        data, copy, rows = (buffers[3 * index + word] for word in range(3))
        return cls(data + copy * rows * row_bytes, rows, row_bytes)

    def row(self, index: Any) -> Word:
        """The address of the nearest row that there is, so that no index leads outside."""
        return self.data + self.data.code.word(index).clamp(self.rows - 1) * self.row_bytes


@functools.cache
def version() -> tuple[int, ...] | None:
    """Of XLA's interface, if it is one whose structs are known to lie as above."""
    header = Path(jaxlib.__file__).parent / "include/xla/ffi/api/c_api.h"
    text = header.read_text(encoding="utf-8") if header.exists() else ""
    found = tuple(map(int, re.findall(r"#define XLA_FFI_API_M..OR (\d+)", text)))
    return found if found in _KNOWN_VERSIONS else None


def register(identity: object, write: Callable[[Code], None]) -> str:
    """The name for `call` of the kernel that `write` writes, which `identity` must tell in full.

    It is the same in every process, so a program from JAX's persistent cache finds its kernels.
    """
    name = f"gnnjax_{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
    with _LOCK:
        if name not in _REGISTERED:
            module = ir.Module()
            write(kernel := Code(module, "kernel", 3))
            kernel.function.linkage = "internal"
            kernel.give()
            code = Code(module, name, 1)
            code.give(code.address("gnnjax_run", 2)(*code.arguments, code.address("kernel", 3)))
            _load_runtime()
            handler = ctypes.CFUNCTYPE(None)(load(module, name))
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _REGISTERED.add(name)
    return name


def call(name: str, chunks: int, results: Sequence[Any], *operands: Any) -> list[jax.Array]:
    """Runs the kernel for each chunk. No operand or result may be empty."""
    tally = jnp.zeros(chunks, jnp.uint8)  # its shape says the chunks, and the levels of vmap
    return list(jax.ffi.ffi_call(name, results, vmap_method="expand_dims")(*operands, tally))


@functools.cache
def _load_runtime() -> None:
    module = ir.Module()
    _write_task(Code(module, "gnnjax_task", 3))
    _write_helper(Code(module, "gnnjax_help", 1))
    _write_handler(Code(module, "gnnjax_run", 2))
    load(module, "gnnjax_run")


def _c(code: Code, name: str) -> Word:
    return code.word(ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value)


def _tally(frame: Word) -> tuple[Word, Word, Word]:
    """The chunks, the levels of `vmap`, and a shape that begins with the sizes of those."""
    tally = frame[_OPERANDS + 2][frame[_OPERANDS] - 1]
    levels = tally[_RANK] - 1
    return tally[_SHAPE][levels], levels, frame[_RESULTS + 2][0][_SHAPE]


def _product(shape: Word, count: Word) -> Word:
    total = shape.code.words(1)
    with shape.code.loop(0, count) as axis:
        total[0] *= shape[axis]
    return total[0]


def _write_task(code: Code) -> None:
    """Runs one chunk of one copy."""
    frame, kernel, task = code.arguments
    (chunks, levels, sizes), operands = _tally(frame), frame[_OPERANDS] - 1
    count = operands + frame[_RESULTS]
    buffers = Word(code, code.ptrtoint(code.alloca(I64, (count * 3).value), I64))
    with code.loop(0, count) as index:
        lists = frame[_OPERANDS + 2], frame[_RESULTS + 2] - operands * 8
        buffer = (index < operands).choose(*lists)[index]
        rest, own = code.words(task // chunks), code.words(0)
        with code.loop(0, levels) as level:  # an operand that copies share has a size of 1
            size = buffer[_SHAPE][level]
            inner = _product(sizes + (level + 1) * 8, levels - level - 1)
            own[0], rest[0] = own[0] * size + rest[0] // inner % size, rest[0] % inner
        for word, value in enumerate((buffer[_DATA], own[0], buffer[_SHAPE][levels])):
            buffers[index * 3 + word] = value
    kernel(buffers, task % chunks, chunks)
    code.give()


def _work(code: Code, job: Word) -> None:
    taken = job + _TAKEN * 8
    with code.repeat(taken.add_atomically(1), lambda task: task < job[_TASKS]) as task:
        code.address("gnnjax_task", 3)(job[_FRAME], job[_KERNEL], task[0])
        (job + _DONE * 8).add_atomically(1)
        task[0] = taken.add_atomically(1)


def _release(code: Code, job: Word) -> None:
    with code.when((job + _HOLDERS * 8).add_atomically(-1).equals(1)):
        _c(code, "free")(job)


def _write_helper(code: Code) -> None:
    """One that starts late finds no task left, and so never touches the frame."""
    _work(code, job := code.arguments[0])
    _release(code, job)
    code.give()


def _write_handler(code: Code) -> None:
    """It works too, and waits only for tasks under way, so a busy pool cannot block it."""
    frame, kernel = code.arguments
    with code.when((extension := frame[_EXTENSION]) >= 1):  # noqa: SIM117
        with code.when((extension + 8).read(I32).equals(1)):  # XLA only asks for our version
            for index, number in enumerate(version() or ()):
                (extension[3] + 24 + 4 * index).write(number, I32)
            code.give()
    if sys.platform == "linux":
        _ask_for_huge_pages(code, frame)

    def ask_xla(function: int, *arguments: Any) -> Word:
        """Whether it failed."""
        error = frame[_API][function](
            code.words(8 * (3 + len(arguments)), 0, frame[_CONTEXT], *arguments)
        )
        with code.when(error >= 1):
            frame[_API][_DESTROY_ERROR](code.words(24, 0, error))
        return error >= 1

    chunks, levels, sizes = _tally(frame)
    tasks, threads = chunks * _product(sizes, levels), code.words(1)
    ask_xla(_COUNT_THREADS, threads)
    helpers, job = (threads[0].at_most(tasks) - 1).clamp(tasks), _c(code, "malloc")(48)
    for index, value in enumerate((frame, kernel, tasks, 0, 0, helpers + 1)):
        job[index] = value
    with code.loop(0, helpers), code.when(ask_xla(_SCHEDULE, code.address("gnnjax_help", 1), job)):
        _release(code, job)
    _work(code, job)
    with code.repeat(0, lambda _: (job + _DONE * 8).add_atomically(0) < tasks):
        _c(code, "sched_yield")()
    _release(code, job)
    code.give()


def _ask_for_huge_pages(code: Code, frame: Word) -> None:
    """XLA takes fresh small pages for a large result, and their faults cost as much as a sum."""
    with code.loop(0, frame[_RESULTS]) as index:
        result = frame[_RESULTS + 2][index]
        size = _product(result[_SHAPE], result[_RANK]) * 4
        dtype = (result + _DTYPE * 8).read(I32)
        with code.when((dtype.equals(_INT32) ^ dtype.equals(_FLOAT32)) & (size >= _LARGE)):
            first = (result[_DATA] + _PAGE - 1) & -_PAGE
            _c(code, "madvise")(first, (size - _PAGE) & -_PAGE, _MADV_HUGEPAGE)
