"""Every way that a primitive can be run, and dense float64 formulas for what it must give."""

import platform
from pathlib import Path

import jax
import numpy as np
import pytest

import gnnjax
from gnnjax.ops import _kernels, _softmax_sums

HAS_TWO_EMITTERS = jax.__version_info__ < (0, 11)  # XLA aborts on a flag that it has dropped

# Whether the graph is prepared, whose kernels run, and the numbers in a block.
KERNELS = {
    "native": (False, "native", 2**30),
    "native, prepared": (True, "native", 2**30),
    "blocks": (False, "portable", 50),
    "accelerator's tiles": (True, "accelerator", 2**30),
    "accelerator's unrolled tiles in blocks": (True, "accelerator", 50),
}


def is_native_promised():
    """Whether the manual promises the native kernel here. The kernel itself is not asked."""
    cpu = Path("/proc/cpuinfo")
    if platform.machine() != "x86_64" or not cpu.exists() or jax.__version_info__ > (0, 12, 2):
        return False
    return {"avx2", "fma"} <= set(cpu.read_text(encoding="utf-8").split())


# Where the kernel is promised, its tests run and fail if it has switched itself off.
needs_native = pytest.mark.skipif(
    not is_native_promised() and not _kernels.has_native(), reason="needs x86-64 with AVX2"
)

_compiled_for = ["native"]


def switch_to(kernel):
    """JAX's caches do not know which kernel a program has."""
    if kernel != _compiled_for[0]:
        jax.clear_caches()
        _compiled_for[0] = kernel


def use_kernel(monkeypatch, name, block_scale=1):
    """Chooses the kernel, and gives what a graph must go through to reach it."""
    prepared, kind, block = KERNELS[name]
    switch_to((kind, block * block_scale) if kind != "native" else kind)
    monkeypatch.setenv("GNNJAX_NATIVE", str(int(kind == "native")))
    monkeypatch.setenv("GNNJAX_ACCELERATOR_BLOCKS", str(int(kind == "accelerator")))
    for size in ("CPU_BLOCK", "ACCELERATOR_BLOCK"):
        monkeypatch.setattr(_kernels, size, block * block_scale)
    return gnnjax.graph.prepare if prepared else lambda graph, **_: graph


def with_hubs(seed, nodes=12, edges=70):
    """Directed and unsorted, with self-loops, repeats, a hub each way and an isolated last node."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(nodes - 1, size=(2, edges))
    ends[0, : edges // 2], ends[1, edges // 3 : -edges // 8] = 1, 2
    return gnnjax.make_graph(np.zeros((nodes, 1)), *rng.permutation(ends, axis=1))


def reduce_by_loop(messages, nodes, count, reduce, gates=None):
    gates = np.ones(len(nodes)) if gates is None else np.float64(gates)
    result = np.zeros((count, *messages.shape[1:]))
    for node in np.unique(nodes[gates != 0]):
        own = (nodes == node) & (gates != 0)
        rows = (messages[own].T * gates[own]).T
        mean = rows.sum(axis=0) / gates[own].sum()
        result[node] = mean if reduce == "mean" else getattr(rows, reduce)(axis=0)
    return result


def softmax_by_loop(logits, receivers, gates=None):
    gates = np.ones(len(receivers)) if gates is None else np.float64(gates)
    weights = np.zeros(logits.shape)
    for node in np.unique(receivers[gates != 0]):
        own = (receivers == node) & (gates != 0)
        terms = gates[own, None] * np.exp(logits[own] - logits[own].max(axis=0))
        weights[own] = terms / terms.sum(axis=0)
    return weights


def slope(function, arrays, direction, step=1e-6):
    """The derivative along a direction, by central differences."""
    up, down = (
        function({name: x + sign * step * direction[name] for name, x in arrays.items()})
        for sign in (1, -1)
    )
    return (up - down) / (2 * step)


def inner(first, second):
    return sum((first[name] * second[name]).sum() for name in first)


def use_accelerators_softmax(monkeypatch, *, two_passes):
    """Makes attention take an accelerator's branch, with or without its two-pass gradient."""
    additive_sums = _softmax_sums._additive_sums

    def on_accelerator(_, softmax):
        if two_passes:
            return additive_sums(False, softmax)
        return _softmax_sums._by_maximum(softmax)

    monkeypatch.setattr(_softmax_sums, "_by_guess", _softmax_sums._by_maximum)
    monkeypatch.setattr(_softmax_sums, "_additive_sums", on_accelerator)
