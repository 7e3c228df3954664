"""The networks as NNX modules. `gnnjax.nn` documents their hyperparameters."""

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
    """One graph attention layer, GAT or GATv2, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.GATLayer`. Call it with
    a graph whose node features are `[N, F]`. It returns the graph with nodes `[N, heads * width]`,
    or `[N, width]` if `concat=False`.

    Attributes:
        in_features: `F`, the width of `graph.nodes`.
        edge_features: The width of `graph.edges`, or 1 for edge weights `[E]`. Give it if and only
            if `use_edges=True`.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.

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
        """Applies the layer to a graph.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats
                `[E]` that multiply each edge's term in the softmax.
            sow: Whether to store the attention weights in the `nnx.Intermediate` attribute
                `attention`.

        Returns:
            The graph, with its nodes replaced by the output `[N, heads * width]`, or `[N, width]`
            if `concat=False`.
        """
        return gat.apply_gat_layer(self._scope(train, sow), self, graph, edge_mask)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return gat.plan_gat_layer(self, self.in_features, _get_edge_features(self))


@dataclasses.dataclass(eq=False, repr=False)
class GAT(gat.GATSettings, _Shell):
    """The graph attention network, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.GAT`. Call it with a
    graph whose node features are `[N, F]`. It returns the graph with logits `[N, num_classes]` as
    its nodes.

    Attributes:
        in_features: `F`, the width of `graph.nodes`.
        edge_features: The width of `graph.edges`, or 1 for edge weights `[E]`. Give it if and only
            if `use_edges=True`.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.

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
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats
                `[E]` that multiply each edge's term in the softmax.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.
            layer: If given, only the layer with this index (from 0) is applied, and `graph.nodes`
                must be the previous layer's output. Layer-wise inference uses this.
            sampled_hops: The `sampled_hops` of a `sample.Batch`. Each layer then computes only the
                nodes that later layers need, so the output may cover only the batch's target nodes.
            sow: Whether to store the values that the Linen module sows as `nnx.Intermediate`
                attributes. Collect them with `nnx.pop(module, nnx.Intermediate)`.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
        scope = self._scope(train, sow)
        return gat.apply_gat(scope, self, graph, edge_mask, node_mask, layer, sampled_hops)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return gat.plan_gat(self, self.in_features, _get_edge_features(self))


@dataclasses.dataclass(eq=False, repr=False)
class GraphBert(graph_bert.GraphBertSettings, _Shell):
    """Graph-Bert, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.GraphBert`. Call it with
    a graph and its context from `graph_bert.context`. It returns a `gnnjax.nn.Encoding`, which
    holds the embeddings and the logits.

    Attributes:
        in_features: `F`, the width of `graph.nodes`.
        embedder: An optional NNX module or function from `graph.nodes` to `[N, width]`, which
            replaces the linear embedding of the features.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.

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
        """Computes the embeddings and logits of the context's target nodes.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            context: The graph's context, or some of its rows.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            smoothed: The targets' features `[B, F]` after one GCN propagation, as
                `sample.ContextSampler` supplies them.
            node_mask: Booleans `[N]`, False for padding nodes. It is only passed on to an
                `embedder` module that has an argument of this name.
            sow: Whether to store the values that the Linen module sows as `nnx.Intermediate`
                attributes. Collect them with `nnx.pop(module, nnx.Intermediate)`.

        Returns:
            A `gnnjax.nn.Encoding`, with one row for each row of the context.
        """
        scope = self._scope(train, sow)
        return graph_bert.apply_graph_bert(scope, self, graph, context, smoothed, node_mask)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return graph_bert.plan_graph_bert(self, self.in_features)


@dataclasses.dataclass(eq=False, repr=False)
class ACMPLayer(ACMPLayerSettings, _Shell):
    """The ACMP equation as a layer for your own network, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.ACMPLayer`. `coupling`,
    `beta` and `reaction` may be NNX modules. Call it with a graph whose nodes are the initial state
    `[N, D]`. It returns the graph with the final state `[N, D]` as its nodes.

    Attributes:
        in_features: `D`, the width of `graph.nodes` and of the output.
        edge_features: The width of `graph.edges`, or 1 for edge weights `[E]`. Give it if and only
            if `use_edges=True`.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.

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
        """Solves the ODE from time 0 to `t1`.

        Args:
            graph: A graph whose nodes are the initial state, a dense array `[N, D]`.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]`. A float
                multiplies the edge's `beta`, and also its weight before normalisation in a built-in
                coupling, or the value of your own coupling.
            node_mask: Booleans `[N]`, False for padding nodes. They keep their initial state and do
                not affect the solver's step sizes.
            sow: Whether to store the values that the Linen module sows as `nnx.Intermediate`
                attributes. Collect them with `nnx.pop(module, nnx.Intermediate)`.

        Returns:
            The graph, with its nodes replaced by the final state `[N, D]`, or by NaN if the solve
            failed.
        """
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
        """Solves the ODE and returns the states at the times `ts`.

        Args:
            graph: A graph whose nodes are the initial state, a dense array `[N, D]`.
            ts: The times at which to return the state, non-negative and increasing. They may go
                beyond `t1`.
            train: Overrides the module's mode for this call.
            edge_mask: An optional mask `[E]`, as in `__call__`.
            node_mask: Booleans `[N]`, False for padding nodes.

        Returns:
            A `diffrax.Solution` whose `.ys` holds the states `[len(ts), N, D]`.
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
    """The Allen-Cahn message passing network, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.ACMP`. `coupling`,
    `beta` and `reaction` may be NNX modules. Call it with a graph whose node features are `[N, F]`.
    It returns the graph with logits `[N, num_classes]` as its nodes.

    Attributes:
        in_features: `F`, the width of `graph.nodes`.
        edge_features: The width of `graph.edges`, or 1 for edge weights `[E]`. Give it if and only
            if `use_edges=True`.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.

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
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]`. A float
                multiplies the edge's `beta`, and also its weight before normalisation in a built-in
                coupling, or the value of your own coupling.
            node_mask: Booleans `[N]`, False for padding nodes. They keep their initial state and do
                not affect the solver's step sizes.
            sow: Whether to store the values that the Linen module sows as `nnx.Intermediate`
                attributes. Collect them with `nnx.pop(module, nnx.Intermediate)`.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`, or by NaN if the
            solve failed.
        """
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
        """Encodes the features, solves the ODE and returns the states at the times `ts`.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            ts: The times at which to return the state, non-negative and increasing. They may go
                beyond `t1`.
            train: Overrides the module's mode for this call.
            edge_mask: An optional mask `[E]`, as in `__call__`.
            node_mask: Booleans `[N]`, False for padding nodes.

        Returns:
            A `diffrax.Solution` whose `.ys` holds the states `[len(ts), N, width]`.
        """
        masks = Masks(node_mask, edge_mask)
        return acmp.solve_trajectory(self._scope(train, sow=False), self, graph, masks, ts)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return acmp.plan_acmp(self, self.in_features, _get_edge_features(self))


@dataclasses.dataclass(eq=False, repr=False)
class GCN(baselines.BaselineSettings, _Shell):
    """The graph convolutional network, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.GCN`. Call it with a
    graph whose node features are `[N, F]`. It returns the graph with logits `[N, num_classes]` as
    its nodes.

    Attributes:
        in_features: `F`, the width of `graph.nodes`.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.
    """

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
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse, and optional edge weights.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that
                multiply the edge weights before normalisation.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.
            weighted_degrees: For a sampled subgraph, each node's weighted in-degree `[N]` in the
                full graph, without self-loops.
            layer: If given, only the layer with this index (from 0) is applied, and `graph.nodes`
                must be the previous layer's output. Layer-wise inference uses this.
            sampled_hops: The `sampled_hops` of a `sample.Batch`. Each layer then computes only the
                nodes that later layers need, so the output may cover only the batch's target nodes.
            sow: Whether to store the values that the Linen module sows as `nnx.Intermediate`
                attributes. Collect them with `nnx.pop(module, nnx.Intermediate)`.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
        call = baselines.Call(edge_mask, node_mask, weighted_degrees, layer, sampled_hops)
        scope = self._scope(train, sow)
        return baselines.apply_baseline(scope, self, baselines.apply_gcn_layer, graph, call)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return baselines.plan_gcn(self, self.in_features)


@dataclasses.dataclass(eq=False, repr=False)
class GIN(baselines.BaselineSettings, _Shell):
    """The graph isomorphism network, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.GIN`. Call it with a
    graph whose node features are `[N, F]`. It returns the graph with logits `[N, num_classes]` as
    its nodes.

    Attributes:
        in_features: `F`, the width of `graph.nodes`.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.
    """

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
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse, and optional edge weights.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that
                multiply the messages.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.
            layer: If given, only the layer with this index (from 0) is applied, and `graph.nodes`
                must be the previous layer's output. Layer-wise inference uses this.
            sampled_hops: The `sampled_hops` of a `sample.Batch`. Each layer then computes only the
                nodes that later layers need, so the output may cover only the batch's target nodes.
            sow: Whether to store the values that the Linen module sows as `nnx.Intermediate`
                attributes. Collect them with `nnx.pop(module, nnx.Intermediate)`.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
        call = baselines.Call(edge_mask, node_mask, None, layer, sampled_hops)
        scope = self._scope(train, sow)
        return baselines.apply_baseline(scope, self, baselines.apply_gin_layer, graph, call)

    def _plan(self) -> Plan:
        """Plans the weights that the shell makes when this module is built."""
        return baselines.plan_gin(self, self.in_features)


@dataclasses.dataclass(eq=False, repr=False)
class MLP(baselines.BaselineSettings, _Shell):
    """A multilayer perceptron that is applied to each node's features, as a Flax NNX module.

    It takes the arguments below, and all the hyperparameters of `gnnjax.nn.MLP`. Call it with a
    graph whose node features are `[N, F]`. It returns the graph with logits `[N, num_classes]` as
    its nodes.

    Attributes:
        in_features: `F`, the width of `graph.nodes`.
        rngs: An `nnx.Rngs`. Its `"params"` stream initialises the parameters, and its `"dropout"`
            stream supplies the dropout masks.
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        sow: bool = False,
    ) -> jraph.GraphsTuple:
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Overrides the module's mode for this call. By default the module's own mode
                applies, which is training until you call `eval()`.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.
            sow: Whether to store the values that the Linen module sows as `nnx.Intermediate`
                attributes. Collect them with `nnx.pop(module, nnx.Intermediate)`.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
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
        raise ValueError(
            "edge_features is given, but the edges are not used; set use_edges=True, or leave it "
            "out"
        )
    return module.edge_features
