"""The networks as NNX modules. Their settings are those of `gnnjax.nn`, which explains them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import diffrax
import jraph
from jaxtyping import Bool, Float, Shaped

from gnnjax._arrays import Scalar, Tensor, check_array, check_count
from gnnjax._networks import layers
from gnnjax._networks.scope import Plan
from gnnjax.acmp import _layer as acmp_layer
from gnnjax.acmp import _network as acmp
from gnnjax.acmp._settings import ACMPLayerSettings, ACMPSettings, Masks
from gnnjax.gat import _network as gat
from gnnjax.graph import Hop
from gnnjax.graph_bert import Context
from gnnjax.graph_bert import _network as graph_bert
from gnnjax.nn import _baselines as baselines
from gnnjax.nnx._base import _Shell


@dataclasses.dataclass(eq=False, repr=False)
class GATLayer(gat.GATLayerSettings, _Shell):
    """`nn.GATLayer` as an NNX module, with the same settings and the same paths to its weights.

    Attributes:
        in_features: F, the width of `graph.nodes`.
        edge_features: With `use_edges`, the width of `graph.edges`; 1 for weights [E].
        rngs: Its "params" stream gives the first weights, and its "dropout" stream the masks.

    Examples:
        >>> from flax import nnx
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> layer = gnnjax.nnx.GATLayer(5, width=4, heads=2, rngs=nnx.Rngs(0))
        >>> layer(graph, sow=True).nodes.shape, layer.attention[0].edges.shape
        ((3, 8), (2, 2))
    """

    edge_features: int | None = dataclasses.field(default=None, kw_only=True)

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """Applies the layer.

        Args:
            graph: Its nodes are the input, dense or sparse.
            train: The mode of this call. By default the module's: training, until `eval()`.
            edge_mask: False for the edges to leave out, or a weight for each as in `gat.layer`.
            sow: Keep what the Linen module sows in `nnx.Intermediate`s, for `nnx.pop` to take.
        """
        return gat.apply_gat_layer(self._scope(train, sow), self, graph, edge_mask)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return gat.plan_gat_layer(self, self.in_features, _get_edge_features(self))


@dataclasses.dataclass(eq=False, repr=False)
class GAT(gat.GATSettings, _Shell):
    """`nn.GAT` as an NNX module, with the same settings and the same paths to its weights.

    Attributes:
        in_features: F, the width of `graph.nodes`.
        edge_features: With `use_edges`, the width of `graph.edges`; 1 for weights [E].
        rngs: Its "params" stream gives the first weights, and its "dropout" stream the masks.

    Examples:
        >>> from flax import nnx
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> gnnjax.nnx.GAT(5, num_classes=7, heads=4, rngs=nnx.Rngs(0))(graph).nodes.shape
        (3, 7)
    """

    edge_features: int | None = dataclasses.field(default=None, kw_only=True)

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        layer: int | None = None,
        sampled_hops: Sequence[Hop] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """`train` and `sow` are as in `nnx.GATLayer`, and the others as in `nn.GAT`."""
        scope = self._scope(train, sow)
        return gat.apply_gat(scope, self, graph, edge_mask, node_mask, layer, sampled_hops)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return gat.plan_gat(self, self.in_features, _get_edge_features(self))


@dataclasses.dataclass(eq=False, repr=False)
class GraphBert(graph_bert.GraphBertSettings, _Shell):
    """`nn.GraphBert` as an NNX module, with the same settings and the same paths to its weights.

    Attributes:
        in_features: F, the width of `graph.nodes`.
        embedder: Your own NNX module from `graph.nodes` to [N, width].
        rngs: Its "params" stream gives the first weights, and its "dropout" stream the masks.

    Examples:
        >>> from flax import nnx
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nnx.GraphBert(5, num_classes=7, depth=1, rngs=nnx.Rngs(0))
        >>> model(graph, gnnjax.graph_bert.context(graph, size=2)).logits.shape
        (3, 7)
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        context: Context,
        *,
        train: bool | None = None,
        smoothed: Tensor | None = None,
        node_mask: Tensor | None = None,
        sow: bool = False,
    ) -> graph_bert.Encoding:
        """`train` and `sow` are as in `nnx.GATLayer`, and the others as in `nn.GraphBert`."""
        scope = self._scope(train, sow)
        return graph_bert.apply_graph_bert(scope, self, graph, context, smoothed, node_mask)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return graph_bert.plan_graph_bert(self, self.in_features)


@dataclasses.dataclass(eq=False, repr=False)
class ACMPLayer(ACMPLayerSettings, _Shell):
    """`nn.ACMPLayer` as an NNX module, with the same settings and the same paths to its weights.

    `coupling`, `beta` and `reaction` may be NNX modules.

    Attributes:
        in_features: D, the width of `graph.nodes` and of the output.
        edge_features: With `use_edges`, the width of `graph.edges`; 1 for weights [E].
        rngs: Its "params" stream gives the first weights, and its "dropout" stream the masks.

    Examples:
        >>> from flax import nnx
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> layer = gnnjax.nnx.ACMPLayer(5, t1=2.0, rngs=nnx.Rngs(0))
        >>> layer(graph).nodes.shape
        (3, 5)
    """

    edge_features: int | None = dataclasses.field(default=None, kw_only=True)

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """`train` and `sow` are as in `nnx.GATLayer`, and the others as in `nn.ACMPLayer`."""
        self._check_width(graph)
        masks = Masks(node_mask, edge_mask)
        return acmp_layer.apply_acmp_layer(self._scope(train, sow), self, graph, masks)

    def trajectory(
        self,
        graph: jraph.GraphsTuple,
        ts: Sequence[Scalar] | Tensor,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> diffrax.Solution:
        """The ODE's solution, whose `.ys` [len(ts), N, D] are the states at the times `ts`.

        They increase from 0 up, and may pass `t1`. The other arguments are those of a call.
        """
        self._check_width(graph)
        masks = Masks(node_mask, edge_mask)
        return acmp_layer.solve_layer(self._scope(train, sow=False), self, graph, masks, ts)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return acmp_layer.plan_ode(self, self.in_features, _get_edge_features(self))

    def _check_width(self: Any, graph: jraph.GraphsTuple) -> None:
        """Raises unless the nodes have the width `in_features`, if any weight depends on that."""
        layers.count_features(graph)  # which checks that they are an array [N, F]
        if any(not name.startswith(("beta_", "t1_")) for name in self._planned):
            width = self.in_features
            check_array("graph.nodes", graph.nodes, "floating-point", N=None, in_features=width)


@dataclasses.dataclass(eq=False, repr=False)
class ACMP(ACMPSettings, _Shell):
    """`nn.ACMP` as an NNX module, with the same settings and the same paths to its weights.

    `coupling`, `beta` and `reaction` may be NNX modules.

    Attributes:
        in_features: F, the width of `graph.nodes`.
        edge_features: With `use_edges`, the width of `graph.edges`; 1 for weights [E].
        rngs: Its "params" stream gives the first weights, and its "dropout" stream the masks.

    Examples:
        >>> from flax import nnx
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nnx.ACMP(5, num_classes=7, width=16, rngs=nnx.Rngs(0))
        >>> model.trajectory(graph, [0.0, 1.0, 2.0]).ys.shape
        (3, 3, 16)
    """

    edge_features: int | None = dataclasses.field(default=None, kw_only=True)

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """`train` and `sow` are as in `nnx.GATLayer`, and the others as in `nn.ACMP`."""
        masks = Masks(node_mask, edge_mask)
        return acmp.apply_acmp(self._scope(train, sow), self, graph, masks)

    def trajectory(
        self,
        graph: jraph.GraphsTuple,
        ts: Sequence[Scalar] | Tensor,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> diffrax.Solution:
        """The ODE's solution, whose `.ys` [len(ts), N, D] are the states at the times `ts`.

        They increase from 0 up, and may pass `t1`. The other arguments are those of a call.
        """
        masks = Masks(node_mask, edge_mask)
        return acmp.solve_trajectory(self._scope(train, sow=False), self, graph, masks, ts)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return acmp.plan_acmp(self, self.in_features, _get_edge_features(self))


@dataclasses.dataclass(eq=False, repr=False)
class GCN(baselines.BaselineSettings, _Shell):
    """`nn.GCN` as an NNX module. `in_features` and `rngs` are as in `nnx.GAT`."""

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        weighted_degrees: Float[Tensor, " N"] | None = None,
        layer: int | None = None,
        sampled_hops: Sequence[Hop] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """`train` and `sow` are as in `nnx.GATLayer`, and the others as in `nn.GCN`."""
        call = baselines.Call(edge_mask, node_mask, weighted_degrees, layer, sampled_hops)
        scope = self._scope(train, sow)
        return baselines.apply_baseline(scope, self, baselines.apply_gcn_layer, graph, call)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return baselines.plan_gcn(self, self.in_features)


@dataclasses.dataclass(eq=False, repr=False)
class GIN(baselines.BaselineSettings, _Shell):
    """`nn.GIN` as an NNX module. `in_features` and `rngs` are as in `nnx.GAT`."""

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        layer: int | None = None,
        sampled_hops: Sequence[Hop] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """`train` and `sow` are as in `nnx.GATLayer`, and the others as in `nn.GIN`."""
        call = baselines.Call(edge_mask, node_mask, None, layer, sampled_hops)
        scope = self._scope(train, sow)
        return baselines.apply_baseline(scope, self, baselines.apply_gin_layer, graph, call)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return baselines.plan_gin(self, self.in_features)


@dataclasses.dataclass(eq=False, repr=False)
class MLP(baselines.BaselineSettings, _Shell):
    """`nn.MLP` as an NNX module. `in_features` and `rngs` are as in `nnx.GAT`."""

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """`train` and `sow` are as in `nnx.GATLayer`, and `node_mask` as in `nn.GAT`."""
        call = baselines.Call(None, node_mask, None, None, None)
        scope = self._scope(train, sow)
        return baselines.apply_baseline(scope, self, baselines.apply_linear_layer, graph, call)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return baselines.plan_gcn(self, self.in_features)


def _get_edge_features(module: GAT | GATLayer | ACMP | ACMPLayer) -> int | None:
    """Returns `module.edge_features`, after checking that it is given just when `use_edges` is."""
    if module.use_edges:
        check_count("with use_edges, edge_features", module.edge_features)
    elif module.edge_features is not None:
        raise ValueError("edge_features is given, but only use_edges=True reads the edges")
    return module.edge_features
