"""Message-passing primitives for writing your own layers.

Start with `aggregate`, which reduces any message at each node, and `attend`, which computes
attention with any score. Most primitives take a `jraph.GraphsTuple` for its edges and return
arrays, not graphs. They work under `jax.jit`, `jax.vmap` and `jax.grad`.

Messages go from senders to receivers. Edges are never added, dropped or reordered, so row `e` of an
edge array always belongs to edge `e`. Floating-point sums accumulate in float32 or wider.
"""

from gnnjax.ops._aggregate import aggregate
from gnnjax.ops._attend import attend, attention_weights
from gnnjax.ops._dense import from_dense, spread, to_dense
from gnnjax.ops._dropout import dropout
from gnnjax.ops._explain import explain
from gnnjax.ops._gather import gather
from gnnjax.ops._gcn import gcn_loop_weights, gcn_weights
from gnnjax.ops._heads import dot_by_head
from gnnjax.ops._pool import pool, sum_over_devices
from gnnjax.ops._project import project
from gnnjax.ops._propagate import propagate
from gnnjax.ops._softmax import edge_softmax
from gnnjax.ops._store import store
from gnnjax.ops._trim import receiver_rows, trim

__all__ = [
    "aggregate",
    "attend",
    "attention_weights",
    "dot_by_head",
    "dropout",
    "edge_softmax",
    "explain",
    "from_dense",
    "gather",
    "gcn_loop_weights",
    "gcn_weights",
    "pool",
    "project",
    "propagate",
    "receiver_rows",
    "spread",
    "store",
    "sum_over_devices",
    "to_dense",
    "trim",
]
