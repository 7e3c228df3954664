"""A trained model's rows for all the nodes, and any examples' outputs and ranks, batch by batch."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import Tensor, check_array
from gnnjax._memory import USE_A_SAMPLER, check_program_fits
from gnnjax.tasks import Examples
from gnnjax.tasks._task import PairScorer
from gnnjax.train._engine.batches import Batches, collect_rows, prefetch
from gnnjax.train._engine.contract import Variables
from gnnjax.train._engine.layerwise import predict_by_layer, predicts_by_layer
from gnnjax.train._engine.objective import Objective
from gnnjax.train._engine.readout import (
    EdgeRows,
    apply_readout,
    gather_example_rows,
    join_variables,
    select_readout_options,
    split_variables,
)

_MAX_READOUT_EXAMPLES = 2**19  # how many examples a readout gets at once


def compute_outputs(
    objective: Objective, batches: Batches, variables: Variables, rows: np.ndarray
) -> np.ndarray:
    """Computes the outputs [M, C] of the examples `rows`, before their units are restored."""
    if batches.of == "graphs":
        return _predict_in_batches(objective, batches, variables, rows, embed=False)
    node_rows = compute_node_rows(objective, batches, variables)
    return _read_out_examples(objective, batches, variables, node_rows, rows)


def compute_ranked_outputs(
    objective: Objective,
    batches: Batches,
    variables: Variables,
    examples: Examples,
    known: Sequence[Examples],
    part: str,
) -> np.ndarray:
    """Computes what a ranked metric takes: each example's output beside the task's two ranks.

    `known` and `part` are as in `Task.rank`.
    """
    node_rows = compute_node_rows(objective, batches, variables)
    score = make_pair_scorer(objective, variables, node_rows)
    ranks = objective.task.rank(batches.graph, score, examples, known, part)
    check_array("the result of the task's rank", ranks, "real", M=len(examples.rows), C=2)
    outputs = _read_out_examples(objective, batches, variables, node_rows, examples.rows)
    return np.hstack([outputs, ranks], dtype=np.float32)


def compute_node_rows(
    objective: Objective, batches: Batches, variables: Variables, embed: bool = False
) -> np.ndarray:
    """Computes the model's row for every node, or with `embed` every node's embedding."""
    if predicts_by_layer(objective.module, batches.sampler):
        return predict_by_layer(objective, batches, variables, embed)
    every_node = np.arange(batches.num_nodes, dtype=np.int32)
    return _predict_in_batches(objective, batches.for_nodes(), variables, every_node, embed)


def make_pair_scorer(
    objective: Objective, variables: Variables, node_rows: np.ndarray
) -> PairScorer:
    """Makes the function `score(nodes, partners)` that applies the readout to all their pairs."""
    of_readout = jax.device_put(_get_readout_variables(objective, variables))
    last_partners = None
    partner_rows = None

    def score(nodes: np.ndarray, partners: np.ndarray) -> jax.Array:
        nonlocal last_partners, partner_rows
        # Ranking scores block after block against the same partners, which stay on the device.
        if last_partners is None or not np.array_equal(partners, last_partners):
            last_partners = np.array(partners)
            partner_rows = jax.device_put(node_rows[partners])
        return _score_all_pairs(objective, of_readout, node_rows[nodes], partner_rows)

    return score


def _predict_in_batches(
    objective: Objective, batches: Batches, variables: Variables, rows: np.ndarray, embed: bool
) -> np.ndarray:
    """Collects `Objective.predict_batch` over batches that cover the nodes or graphs `rows`.

    The array has one result for each of `rows`, in order: a graph's outputs, or the model's row for
    a node, before any readout. With `embed`, embeddings replace the model's rows.
    """

    def predict_each() -> Iterator[tuple]:
        for index, batch in enumerate(prefetch(batches.iterate(Examples(rows, None)))):
            if index == 0:
                lower = partial(Objective.predict_batch.lower, objective, batch, variables, embed)
                check_program_fits("prediction", lower, USE_A_SAMPLER)
            yield objective.predict_batch(batch, variables, embed)

    return collect_rows(predict_each(), len(rows))


def _read_out_examples(
    objective: Objective,
    batches: Batches,
    variables: Variables,
    node_rows: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Turns the model's rows for all the nodes into the outputs of some nodes, pairs or edges."""
    if objective.task.readout is None:
        return node_rows[rows]
    of_readout = _get_readout_variables(objective, variables)
    blocks: Iterable = np.split(
        rows, range(_MAX_READOUT_EXAMPLES, len(rows), _MAX_READOUT_EXAMPLES)
    )
    if batches.of == "edges":
        blocks = map(batches.take_edges, blocks)
    return np.concatenate([_read_out_block(objective, of_readout, node_rows, x) for x in blocks])


@jax.jit
def _read_out_block(
    objective: Objective, variables: Variables, node_rows: Tensor, rows: Tensor | EdgeRows
) -> jax.Array:
    """Applies the readout to one block of examples, given the model's rows for all the nodes.

    `rows` holds indices into `node_rows`: [M] for nodes, or [M, 2] for pairs and edges' endpoints.
    """
    return _call_readout(objective, variables, rows, *gather_example_rows(node_rows, rows))


@jax.jit
def _score_all_pairs(
    objective: Objective, variables: Variables, first: Tensor, second: Tensor
) -> jax.Array:
    """Returns the readout's scores [A, B] for each row of `first` with each row of `second`."""
    readout = partial(_call_readout, objective, variables, None)
    return objective.task.score_all_pairs(readout, first, second)


def _call_readout(
    objective: Objective, variables: Variables, examples: Tensor | EdgeRows | None, *rows: Any
) -> jax.Array:
    """Applies the task's readout, in evaluation mode, to rows that have no padding.

    `rows` is one array [M, D] for examples that are nodes, or two for the endpoints of pairs. For
    edges, their features follow those two, and `examples` supplies the `end_features`.
    """
    options = select_readout_options(objective.task, examples, jnp.ones(len(rows[0]), bool))
    outputs, _ = apply_readout(objective.task, variables, rows, options)
    return outputs


def _get_readout_variables(objective: Objective, variables: Variables) -> Variables:
    """Returns the variables less the model's, on the host, so that they belong to no mesh."""
    _, of_readout = split_variables(objective.task, variables)
    return jax.device_get(join_variables(objective.task, {}, of_readout))
