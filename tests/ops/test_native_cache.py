"""Kernels' machine code is kept beside JAX's persistent cache."""

import os
import subprocess
import sys
from unittest.mock import Mock

import jax
import pytest

from gnnjax.ops._kernels.native import cache
from tests.ops.kernels import needs_native

pytestmark = needs_native

PROGRAM = """
import numpy as np, gnnjax
from unittest.mock import Mock
from gnnjax.ops._kernels.native import runtime
runtime._compile_kernel = Mock(wraps=runtime._compile_kernel)
graph = gnnjax.make_graph(np.float32([[1], [2], [4]]), [0, 1, 2], [2, 2, 0])
sums = gnnjax.ops.propagate(graph, graph.nodes, np.float32([1, 2, 3]))
assert sums.ravel().tolist() == [12, 0, 5]
print(runtime._compile_kernel.call_count)
"""


@pytest.fixture
def folder(tmp_path):
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path / "gnnjax-kernels"
    jax.config.update("jax_compilation_cache_dir", before)


def count_compiles(name="kernel"):
    compile_kernel = Mock(return_value=name.encode())
    assert cache.read_or_compile(name, compile_kernel) == name.encode()
    return compile_kernel.call_count


def test_a_kernel_is_compiled_once_for_each_compiler(folder, monkeypatch):
    assert [count_compiles(), count_compiles(), count_compiles("other")] == [1, 0, 1]
    monkeypatch.setattr(cache, "_identify_compiler", lambda: "newer")
    assert count_compiles() == 1


@pytest.mark.parametrize("kept_bytes", [0, 10, -1])
def test_a_damaged_file_is_replaced(folder, kept_bytes):
    count_compiles()
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert [count_compiles(), count_compiles()] == [1, 0]


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.touch()
    assert [count_compiles(), count_compiles()] == [1, 1]


def test_nothing_is_kept_without_a_cache_of_programs():
    assert [count_compiles(), count_compiles()] == [1, 1]


@pytest.mark.slow
def test_a_second_process_runs_the_kernels_of_the_first(tmp_path):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", PROGRAM]
    first, second = (int(subprocess.check_output(command, env=environment)) for _ in range(2))
    assert first > 0
    assert second == 0
