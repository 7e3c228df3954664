"""Exact prediction on a graph that is too large to take at once, one layer at a time.

For each layer, the steps that read no edge, such as the projection, run once for all the nodes. The
edges then stream past those tables in blocks, and each block fills a run of the output's rows. So
the device holds the layer's input, its tables and its output, but never all the edges.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import ops
from gnnjax._arrays import Tensor
from gnnjax._memory import check_fits, count_bytes, device_limit
from gnnjax._networks.calling import select_named_arguments
from gnnjax._networks.hooks import get_hooks
from gnnjax.graph._hops import Hop, with_hop
from gnnjax.graph._rows import Rows
from gnnjax.sample import NeighborSampler
from gnnjax.train._engine.batches import Batches, prefetch
from gnnjax.train._engine.contract import Variables, apply_module
from gnnjax.train._engine.hoisting import Hoisted, hoist
from gnnjax.train._engine.inputs import Inputs
from gnnjax.train._engine.objective import Objective
from gnnjax.train._engine.readout import split_variables

_EDGES_PER_BLOCK = 2**19
_DEVICE_FRACTION = 0.7  # of an accelerator's memory, that the arrays of all the nodes may take


class _Layer(NamedTuple):
    """What a layer reads, other than the edges.

    Attributes:
        objective: Holds the model.
        variables: The model's.
        graph: Its nodes are the layer's input.
        inputs: The model's keyword arguments.
    """

    objective: Objective
    variables: Variables
    graph: jraph.GraphsTuple
    inputs: Inputs


class _Block(NamedTuple):
    """The edges into a run of nodes.

    Attributes:
        hop: Their endpoints.
        edges: Their rows of `graph.edges`.
        inputs: Their rows of the model's keyword arguments.
        is_complete: For each of the hop's receivers, whether all its edges are in this block.
    """

    hop: Hop
    edges: Any
    inputs: Inputs
    is_complete: Tensor


def predicts_by_layer(model: nn.Module, sampler: object) -> bool:
    """Tells whether prediction can avoid sampling, by applying one layer at a time to all nodes."""
    if not isinstance(sampler, NeighborSampler) or get_hooks(model).num_layers is None:
        return False
    return bool(select_named_arguments(model, layer=None))


def predict_by_layer(
    objective: Objective, batches: Batches, variables: Variables, embed: bool
) -> np.ndarray:
    """Returns the last layer's row for every node, or with `embed` the rows that it reads."""
    of_model, _ = split_variables(objective.task, variables)
    of_model = jax.device_get(of_model)  # off any mesh, which may span several processes
    inputs = select_named_arguments(objective.module, **batches.inputs)
    num_layers = get_hooks(objective.module).num_layers or 0
    if embed:
        num_layers -= 1
    graph = batches.graph
    for index in range(num_layers):
        layer = _Layer(objective, of_model, graph, inputs)
        if batches.trims:
            rows = _stream_layer(index, layer, batches)
        else:  # the model may need a row for every node from each pass over the edges
            rows = _apply_to_whole_graph(index, layer)
        graph = graph._replace(nodes=rows)
    return jax.device_get(graph.nodes)


def _stream_layer(index: int, layer: _Layer, batches: Batches) -> jax.Array:
    """Applies one layer to all the nodes, a block of edges at a time."""
    edge_inputs = {
        name: x for name, x in layer.inputs.items() if batches.row_kinds[name] == "edges"
    }
    other_inputs = {name: x for name, x in layer.inputs.items() if name not in edge_inputs}
    nodes_only = layer.graph._replace(senders=None, receivers=None, edges=None)
    layer = layer._replace(graph=nodes_only, inputs=other_inputs)
    example = next(_iterate_blocks(batches, edge_inputs))

    shapes = _start_layer.eval_shape(index, layer, example)
    device = _choose_device(shapes, layer)
    layer = jax.device_put(layer, device)
    tables, output = _start_layer(index, layer, example)
    for block in prefetch(_iterate_blocks(batches, edge_inputs)):
        output = _finish_block(index, layer, tables, block, output)
        output.block_until_ready()  # or the blocks would pile up in the device's queue
    return output


def _iterate_blocks(batches: Batches, edge_inputs: Inputs) -> Iterator[_Block]:
    """Yields blocks of one shape that hold each edge once, with its features and its inputs."""
    sampler: Any = batches.sampler
    reader = Rows((batches.graph.edges, edge_inputs))
    for hop, edge_ids, nodes in sampler._stream_edges(_EDGES_PER_BLOCK):
        edges, inputs = reader.take(edge_ids, len(hop.senders))
        receivers = hop.first_receiver + np.arange(hop.num_receivers)
        yield _Block(hop, edges, inputs, (nodes.start <= receivers) & (receivers < nodes.stop))


def _choose_device(made: Any, layer: _Layer) -> jax.Device:
    """Returns the accelerator if a layer's arrays fit there, and otherwise the host's CPU.

    `made` has the shapes of the tables and of the output. If they fit nowhere, it raises an error.
    """
    made_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(made))
    limit = device_limit()
    if limit is not None and made_bytes + count_bytes(layer) <= _DEVICE_FRACTION * limit:
        return jax.local_devices()[0]
    # The input is not counted here, since it may be memory-mapped.
    check_fits("one layer's rows for all the nodes", made_bytes, "use narrower layers")
    return jax.local_devices(backend="cpu")[0]


@partial(jax.jit, static_argnums=0)
def _start_layer(index: int, layer: _Layer, example: _Block) -> tuple[list[jax.Array], jax.Array]:
    """Returns the tables that all the blocks read, and zeros in the shape of the layer's output."""
    hoisted = _hoist_layer(index, layer, example)
    tables = hoisted.start()
    rows = jax.eval_shape(hoisted.finish, tables, example)
    return tables, jnp.zeros((example.hop.num_senders, *rows.shape[1:]), rows.dtype)


@partial(jax.jit, static_argnums=0, donate_argnames="output")
def _finish_block(
    index: int, layer: _Layer, tables: list[jax.Array], block: _Block, output: jax.Array
) -> jax.Array:
    """Writes the rows of a block's receivers into `output`, in place."""
    rows = _hoist_layer(index, layer, block).finish(tables, block)
    first: Any = block.hop.first_receiver
    earlier = jax.lax.dynamic_slice_in_dim(output, first, len(rows))
    rows = jnp.where(block.is_complete[:, None], rows, earlier)
    return jax.lax.dynamic_update_slice_in_dim(output, rows, first, axis=0)


def _hoist_layer(index: int, layer: _Layer, example: _Block) -> Hoisted:
    """Splits a layer into the steps that read no edge, and those that give a block's rows."""

    def apply_to_block(block: _Block) -> jax.Array:
        graph = with_hop(layer.graph._replace(edges=block.edges), block.hop)
        inputs = layer.inputs | block.inputs | {"sampled_hops": None}  # it is trimmed already
        rows = _apply_layer(index, layer._replace(graph=graph, inputs=inputs))
        return ops.receiver_rows(graph, rows)  # a layer that reads no edge gives all the rows

    return hoist(apply_to_block, example)


def _apply_layer(index: int, layer: _Layer) -> jax.Array:
    """Calls the model for one of its layers, and returns the rows that it gives."""
    options = layer.inputs | {"layer": index}
    output, _ = apply_module(layer.objective.model, layer.variables, (layer.graph,), options, None)
    return getattr(output, "nodes", output)


_apply_to_whole_graph = jax.jit(_apply_layer, static_argnums=0)
