"""A field that mixes the channels, which is ours and not the paper's."""

import dataclasses

import jax
import jax.numpy as jnp
import jraph
from jax.nn import initializers

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor
from gnnjax._networks import layers
from gnnjax._networks.scope import Parameter, Plan, Weights
from gnnjax.acmp._equation import Field
from gnnjax.acmp._terms import Term, react


def plan_mixing(width: int, edge_features: int | None) -> Plan:
    """Plans the weights of a `MixingField`: its MLP, its kernel for edge features and its norm."""
    plan: Plan = {
        "hidden": layers.plan_linear(2 * width, 2 * width, initializers.lecun_normal()),
        "output": layers.plan_linear(2 * width, width, initializers.lecun_normal()),
    }
    if edge_features is not None:
        plan["edge_kernel"] = Parameter((edge_features, width), initializers.lecun_normal())
    return plan | layers.plan_norm("norm", width)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MixingField:
    """This field passes the normalised state and the paper's interaction through an MLP.

    With z = LayerNorm(x)::

        dx_i/dt = MLP(z_i, interaction_i(z)) + delta * x_i (1 - x_i²)

    Attributes:
        interaction: The paper's field with no double well.
        dropout_factors: They multiply the MLP's hidden layer, for the whole solve; or None.
        edges: Edge features e, or None. They add the mean of (e_ij @ edge_kernel) * z_j.
    """

    weights: Weights
    interaction: Field
    delta: Scalar
    reaction: Term | None
    dropout_factors: jax.Array | None
    edges: Tensor | None
    edge_mask: Tensor | None

    def __call__(self, t: Scalar, graph: jraph.GraphsTuple) -> jax.Array:
        """Computes dx/dt at the state `graph.nodes`."""
        x = graph.nodes
        z = ops.store(layers.layer_norm(self.weights, "norm", x))
        interaction = self.interaction(t, graph._replace(nodes=z))
        if self.edges is not None:
            kernel = self.weights["edge_kernel"].astype(x.dtype)
            interaction += ops.aggregate(
                graph,
                lambda sender, _, edge: (edge @ kernel) * sender,
                sender=z,
                edge=self.edges,
                edge_mask=self.edge_mask,
                reduce="mean",
            )
        hidden = jax.nn.gelu(self._project("hidden", jnp.concatenate([z, interaction], axis=1)))
        if self.dropout_factors is not None:
            hidden = hidden * self.dropout_factors
        return self._project("output", hidden) + self.delta * react(self.reaction, t, graph)

    def _project(self, name: str, rows: jax.Array) -> jax.Array:
        """Applies the MLP's linear map "hidden" or "output"."""
        weights = self.weights[name]
        return layers.add_bias(ops.project(rows, weights["kernel"]), weights["bias"])
