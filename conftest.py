"""Settings for the tests, and for the examples in docstrings."""

import gc
import os
import sys
from pathlib import Path

import hypothesis
import jax
import jaxtyping
import jraph
import numpy as np
import optax
import pytest

from tests.ops.kernels import HAS_TWO_EMITTERS, KERNELS, switch_to, use_kernel

# Tests spend their time compiling, and this halves it.
jax.config.update("jax_disable_most_optimizations", True)
# These save another third. test_compiled.py checks each kernel as users' programs compile it.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * HAS_TWO_EMITTERS,
)
jax.config.update("jax_traceback_in_locations_limit", 0)  # which saves much of the lowering
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Tracing makes many small objects, and each collection would go through all the modules."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace, tmp_path):
    doctest_namespace.update(
        gnnjax=sys.modules["gnnjax"], jax=jax, jraph=jraph, np=np, optax=optax, tmp_path=tmp_path
    )


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch, tmp_path):
    """No test reaches the internet or the user's cache."""
    import requests

    get = requests.get

    def loopback_only(url, **options):
        assert url.startswith("http://127.0.0.1:"), f"a test tried to download {url}"
        return get(url, **options)

    monkeypatch.setattr(requests, "get", loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GNNJAX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(scope="module", params=KERNELS)
def kernel_name(request):
    """Groups a module's tests by kernel, so that those of one share their compiled programs."""
    return request.param


@pytest.fixture
def ready(kernel_name, monkeypatch):
    """Runs a test on each kernel. It gives the function that readies a graph for that kernel."""
    return use_kernel(monkeypatch, kernel_name)


@pytest.fixture(autouse=True)
def _no_programs_of_another_kernel(request):
    if "ready" not in request.fixturenames:
        switch_to("native")


@pytest.fixture
def unchecked():
    """Turns jaxtyping off, so that a test of bad input sees the error that users see."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)


@pytest.fixture
def real_data():
    """Gives a path under GNNJAX_DATA, or skips. With GNNJAX_REQUIRE_DATA set, it fails instead."""

    def find(relative):
        root = os.environ.get("GNNJAX_DATA")
        if not root or not Path(root, relative).exists():
            stop = pytest.fail if os.environ.get("GNNJAX_REQUIRE_DATA") else pytest.skip
            stop(f"needs $GNNJAX_DATA/{relative}")
        return Path(root, relative)

    return find
