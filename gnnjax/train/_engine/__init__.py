"""The training engine, which names no model and no task.

It reaches a model through the contract and its `Hooks`, and a task through the methods of `Task`.
Read its files in this order:

    contract, inputs    how a module is called, and the arguments that it may ask for
    batches             a graph or a sampler, and some examples, as batches for the devices
    objective           the loss and the validation score, as pure functions of a batch
    steps               the compiled update, early stopping, and the loop over epochs
    outputs             a trained model's outputs and ranks, batch by batch
    layerwise           exact prediction through a sampler, one layer at a time, with `hoisting`
    job                 everything that one run needs
    loop                the host's loop, with `progress`, `groups` and `checkpoint`
    ahead               compiling a run's programs side by side

The rest of `train` imports the engine's names from here.
"""

from gnnjax.train._engine.ahead import lower_prediction
from gnnjax.train._engine.batches import Batches, DeviceBatch, Source, collect_rows
from gnnjax.train._engine.blueprint import Blueprint
from gnnjax.train._engine.checkpoint import Checkpoint
from gnnjax.train._engine.consistency import Consistency
from gnnjax.train._engine.contract import (
    Module,
    Variables,
    as_linen,
    get_class_name,
    has_candidates,
)
from gnnjax.train._engine.hashing import Static, digest, repr_without_addresses
from gnnjax.train._engine.inputs import (
    OFFERS,
    Inputs,
    find_asked_offers,
    find_required_inputs,
    make_offers,
)
from gnnjax.train._engine.job import Callback, Job, draw_epoch
from gnnjax.train._engine.layerwise import predicts_by_layer
from gnnjax.train._engine.loop import forget_programs, train_jobs
from gnnjax.train._engine.objective import Objective
from gnnjax.train._engine.outputs import (
    compute_node_rows,
    compute_outputs,
    compute_ranked_outputs,
    make_pair_scorer,
)
from gnnjax.train._engine.progress import Diverged, Fit, get_val_score
from gnnjax.train._engine.readout import UNITS, restore_units
from gnnjax.train._engine.steps import COMPILE_QUICKLY
from gnnjax.train._engine.tensors import decode_arrays, encode_arrays

__all__ = [
    "COMPILE_QUICKLY",
    "OFFERS",
    "UNITS",
    "Batches",
    "Blueprint",
    "Callback",
    "Checkpoint",
    "Consistency",
    "DeviceBatch",
    "Diverged",
    "Fit",
    "Inputs",
    "Job",
    "Module",
    "Objective",
    "Source",
    "Static",
    "Variables",
    "as_linen",
    "collect_rows",
    "compute_node_rows",
    "compute_outputs",
    "compute_ranked_outputs",
    "decode_arrays",
    "digest",
    "draw_epoch",
    "encode_arrays",
    "find_asked_offers",
    "find_required_inputs",
    "forget_programs",
    "get_class_name",
    "get_val_score",
    "has_candidates",
    "lower_prediction",
    "make_offers",
    "make_pair_scorer",
    "predicts_by_layer",
    "repr_without_addresses",
    "restore_units",
    "train_jobs",
]
