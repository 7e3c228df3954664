"""What XLA makes of the large graph's workloads for an H100. It needs no GPU, and runs nothing."""

import importlib.util
import json
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

import gnnjax
from benchmarks import graphs, programs
from benchmarks.isolated import in_new_process, timed
from gnnjax.graph._hops import prepare_hop

_TARGET = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 12 minor: 9 }  dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84825604096  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


def report(_: int) -> None:
    if importlib.util.find_spec("jax_cuda12_plugin") is None:
        plugins = " ".join(f"jax-cuda12-{part}=={jax.__version__}" for part in ("pjrt", "plugin"))
        print(f"\nh100 needs XLA for GPUs: pip install --no-deps {plugins} nvidia-cuda-nvcc-cu12")
        return
    print("\nCompiled for an H100, on the large graph. A loop's body counts once.\n")
    print("| | kernels | scatters | written, MB | scratch, MB | compile, s |")
    print("|---|--:|--:|--:|--:|--:|")
    print(*in_new_process(_rows)[0], sep="\n")


def _rows() -> list[str]:
    jax.config.update("jax_platforms", "cpu")
    plain, vector = graphs.named("large"), np.ones(64, np.float32)
    kernel, head = np.ones((64, 8, 8), np.float32), np.ones((8, 8), np.float32)
    weights, rows = np.ones(len(plain.senders), np.float32), []
    for suffix, graph in (("", plain), (", prepared", gnnjax.graph.prepare(plain))):
        rows += [
            _row(f"GAT layer{suffix}", programs.gat_layer(), (kernel, head, head), graph),
            _row(
                f"dot-product attention{suffix}", programs.attention_layer(), (kernel,) * 3, graph
            ),
            _row(f"ACMP solve{suffix}", programs.acmp_solve, graph, weights, vector, vector),
        ]
    return rows + _sampled_rows(plain)


def _sampled_rows(graph: Any) -> list[str]:
    """The gradient on one sampled batch, with every layer on every row and with each trimmed."""
    batch = next(programs.make_sampler(graph).batches())
    variables = jax.eval_shape(programs.SAMPLED_GAT.init, jax.random.key(0), batch.graph)
    prepared = gnnjax.graph.prepare(batch.graph)
    prepared_hops = tuple(prepare_hop(hop, tiles=True) for hop in batch.sampled_hops)
    cases = {
        "a sampled batch, not trimmed": (batch.graph, None),
        "a sampled batch, trimmed": (batch.graph, batch.sampled_hops),
        "a sampled batch, not trimmed, prepared": (prepared, None),
        "a sampled batch, trimmed, prepared": (prepared, prepared_hops),
    }
    return [_row(name, programs.sampled_gradient, variables, *x) for name, x in cases.items()]


def _row(name: str, function: Callable, *arguments: Any) -> str:
    jax.devices()  # so that JAX finds its plug-ins
    topology = topologies.get_topology_desc("", "cuda", target_config=_TARGET, topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(topology.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
    )
    options = {"xla_gpu_autotune_level": 0}  # tuning would need the device
    seconds, program = timed(lambda: jax.jit(function).lower(*shapes).compile(options))
    text = program.as_text()
    launched = "\n".join(body for body in text.split("\n\n") if not _is_fused(body, text))
    results = re.findall(r" = (.*?) (?:fusion|custom-call|copy|sort)\(", launched)
    sizes = (sum(map(_bytes, results)), program.memory_analysis().temp_size_in_bytes)
    megabytes = " | ".join(f"{size / 1e6:,.0f}" for size in sizes)
    return f"| {name} | {len(results)} | {text.count(' scatter(')} | {megabytes} | {seconds:.0f} |"


def _bytes(types: str) -> int:
    """Of the arrays in a type such as (f32[9,8], pred[9])."""
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))(\[[\d,]*\])", types)
    return sum(int(bits or 8) // 8 * math.prod(json.loads(shape)) for bits, shape in arrays)


def _is_fused(computation: str, program: str) -> bool:
    name = re.match(r"%[\w.-]+", computation)
    return name is not None and re.search(rf"calls={re.escape(name[0])}[,\n]", program) is not None
