"""The one way from a data set to a model's arguments."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax import graph_bert
from gnnjax._arrays import is_float
from gnnjax._networks.calling import select_named_arguments
from gnnjax.data import Dataset, Schema, Types
from gnnjax.data._dataset import distinct_ids
from gnnjax.data._gaps import fill_gaps
from gnnjax.data._schema import agrees, schema_from_json
from gnnjax.graph._sparse import to_matrix
from gnnjax.train._engine import OFFERS, Inputs
from gnnjax.train._preprocess.encodings import Positions, add_encodings, fit_positions
from gnnjax.train._preprocess.features import (
    Scaling,
    apply_scaling,
    check_table_if_needed,
    count_features,
    fit_scaling,
    remove_edges,
)
from gnnjax.train._preprocess.options import PreprocessOptions
from gnnjax.train._preprocess.ranges import is_shifted
from gnnjax.train._preprocess.views import Views, add_views, fit_views


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Preprocessed:
    """A model's arguments after preprocessing, as `Predictor.preprocess` returns them.

    Call the model with them as `model.apply(variables, graph, **inputs)`.

    Attributes:
        graph: The graph, with its features encoded and scaled.
        inputs: The model's keyword arguments, such as a `context`.
    """

    graph: jraph.GraphsTuple
    inputs: dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preprocessor:
    """What was measured on the training data, so that any later graph is treated like it.

    Attributes:
        options: The recipe's settings for preprocessing.
        num_features: The width of the features that it was fitted on.
        schema: How those were made from files, if they were.
        types: The node and edge types of a heterogeneous graph.
        scaling: The statistics of the features' columns.
        positions: The training graph's eigenvectors and node ids, if the options need them.
        views: What the views need: principal components, statistics, and the training labels.
    """

    options: PreprocessOptions
    num_features: int
    schema: Schema | None
    types: Types | None
    scaling: Scaling
    positions: Positions
    views: Views

    @classmethod
    def fit_transform(
        cls,
        options: PreprocessOptions,
        dataset: Dataset,
        *,
        earlier: "Preprocessor | None" = None,
        progress: bool = False,
    ) -> tuple["Preprocessor", Preprocessed]:
        """Fits a preprocessor to a data set, and returns it with that data set transformed.

        Args:
            options: The settings.
            dataset: Only its graphs that hold a training example are measured. No label is read,
                except those of the training nodes for `label_hops`.
            earlier: A pre-trained run's preprocessor, whose measurements to keep.
            progress: Show a bar while contexts are made.
        """
        num_features = count_features(dataset.graph)
        check_table_if_needed(options, dataset.graph)
        ids = distinct_ids(dataset)
        positions = earlier.positions if earlier else fit_positions(options, dataset.graph, ids)
        # The encodings are scaled too, so they are added before the columns are measured.
        graph = add_encodings(options, dataset.graph, ids, positions)
        if earlier:
            scaling = earlier.scaling
            views = earlier.views
            graph = add_views(options, _scale(options, graph, scaling, dataset), dataset, views)
        else:
            of_nodes = mask_measured_nodes(options, dataset)
            of_edges = np.repeat(mask_training_graphs(dataset), graph.n_edge)
            scaling = fit_scaling(options, graph, of_nodes, of_edges, dataset.types)
            graph = _scale(options, graph, scaling, dataset)
            views, graph = fit_views(options, graph, dataset, of_nodes)
        fitted = cls(
            options=options,
            num_features=num_features,
            schema=dataset.schema,
            types=dataset.types,
            scaling=scaling,
            positions=positions,
            views=views,
        )
        return fitted, _gather_arguments(options, graph, dataset, progress)

    def transform(self, data: Dataset | jraph.GraphsTuple) -> Preprocessed:
        """Returns the model's arguments for new data, or refuses data that has other features."""
        graph = self._check_features(data)
        graph = add_encodings(self.options, graph, distinct_ids(data), self.positions)
        graph = _scale(self.options, graph, self.scaling, data)
        graph = add_views(self.options, graph, data, self.views)
        return _gather_arguments(self.options, graph, data, progress=False)

    def to_saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns its part of a saved run: the entries of `run.json`, and the groups of arrays."""
        description = {
            "num_features": int(self.num_features),
            "schema": None if self.schema is None else dataclasses.asdict(self.schema),
            "types": None if self.types is None else dataclasses.asdict(self.types),
        }
        return description, {
            "scaling": self.scaling,
            "positions": self.positions,
            "views": self.views,
        }

    @classmethod
    def from_saved(
        cls, options: PreprocessOptions, description: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> "Preprocessor":
        """Rebuilds a preprocessor from what `to_saved` returned."""
        schema = None
        if description["schema"] is not None:
            schema = schema_from_json(description["schema"])
        types = None
        if description["types"] is not None:
            types = Types(**{k: _lists_to_tuples(v) for k, v in description["types"].items()})
        return cls(
            options=options,
            num_features=description["num_features"],
            schema=schema,
            types=types,
            scaling=arrays.get("scaling", {}),
            positions=arrays.get("positions", {}),
            views=arrays.get("views", {}),
        )

    def _check_features(self, data: Dataset | jraph.GraphsTuple) -> jraph.GraphsTuple:
        """Checks that new data has the training data's features, and returns its graph.

        If both have a schema, the graph's missing values are filled with training's means. Other
        types, another schema or another number of features raise a ValueError.
        """
        graph = data.graph if isinstance(data, Dataset) else data
        width = count_features(graph)
        check_table_if_needed(self.options, graph)
        types = getattr(data, "types", None)
        if types != self.types:
            raise ValueError(
                f"the model was trained on {_describe_types(self.types)}, "
                f"and this data has {_describe_types(types)}"
            )
        schema = getattr(data, "schema", None)
        if schema is not None and self.schema is not None:
            if not agrees(self.schema, schema):
                raise ValueError(
                    "these features were not encoded as the training features were; "
                    "read them with schema=predictor.schema"
                )
            graph = fill_gaps(graph, self.schema)  # missing values get training's means
        if width != self.num_features:
            raise ValueError(
                f"the model takes {self.num_features} features, and the graph has {width}"
            )
        return graph


def _scale(
    options: PreprocessOptions,
    graph: jraph.GraphsTuple,
    scaling: Scaling,
    data: Dataset | jraph.GraphsTuple,
) -> jraph.GraphsTuple:
    """Scales a graph that has its encodings. `data`, which it came from, supplies any types."""
    edge_types = getattr(data, "inputs", {}).get("edge_types")
    return apply_scaling(options, graph, scaling, getattr(data, "types", None), edge_types)


def _gather_arguments(
    options: PreprocessOptions,
    graph: jraph.GraphsTuple,
    data: Dataset | jraph.GraphsTuple,
    progress: bool,
) -> Preprocessed:
    """Returns a graph whose features are finished, with the model's keyword arguments.

    `data`, which it came from, supplies any `inputs`. `progress` shows the progress of computing a
    context, for a model that needs one.
    """
    if not options.reads_edges and options.of in ("nodes", "graphs"):
        graph = remove_edges(graph)  # only edge labels and link prediction still need them
    context = make_context_inputs(options, graph, progress)
    return Preprocessed(graph, context | _select_inputs(options, getattr(data, "inputs", {})))


def make_context_inputs(
    options: PreprocessOptions, graph: jraph.GraphsTuple, progress: bool
) -> Inputs:
    """Returns `{"context": ...}` for a preprocessed graph, or nothing if the model takes none."""
    if options.context is None:
        return {}
    if options.labels_edges:
        graph = graph._replace(edges=None)
    settings = dataclasses.asdict(options.context)
    return {"context": graph_bert.context(graph, **settings, progress=progress)}


def mask_training_graphs(dataset: Dataset) -> np.ndarray:
    """Returns a mask [G] of the graphs that hold a training example, or of all if none does."""
    num_graphs = len(dataset.graph.n_node)
    examples = np.flatnonzero(dataset.train_mask)
    if examples.size == 0:
        return np.ones(num_graphs, bool)
    if dataset.of == "graphs":
        return np.isin(np.arange(num_graphs), examples)
    if dataset.of == "edges":
        graph_of_edge = np.repeat(np.arange(num_graphs), dataset.graph.n_edge)
        return np.isin(np.arange(num_graphs), graph_of_edge[examples])
    nodes = examples if dataset.pairs is None else dataset.pairs[examples]
    graph_of_node = np.repeat(np.arange(num_graphs), dataset.graph.n_node)
    return np.isin(np.arange(num_graphs), graph_of_node[nodes])


def mask_measured_nodes(options: PreprocessOptions, dataset: Dataset) -> np.ndarray:
    """Returns a mask [N] of the nodes whose features to measure: those of the training graphs.

    If the nodes to predict for lie beyond the training nodes' range, as next year's rows in the
    same table do, they are left out. They are then treated as they would be in a later table.
    """
    is_measured = np.repeat(mask_training_graphs(dataset), dataset.graph.n_node)
    is_training = np.asarray(dataset.train_mask, bool)
    has_node_examples = dataset.of == "nodes" and is_training.shape == is_measured.shape
    if not (options.standardize_features and has_node_examples and is_training.any()):
        return is_measured
    count_features(dataset.graph)  # which refuses features that are no array
    check_table_if_needed(options, dataset.graph)
    if not is_float(dataset.graph.nodes):
        return is_measured

    is_other = is_measured & ~is_training
    if dataset.types is not None:
        # Nodes of a type that has no labels have other columns, and are all measured.
        node_types = np.repeat(np.arange(len(dataset.types.counts)), dataset.types.counts)
        is_other &= np.isin(node_types, node_types[is_training])
    matrix = to_matrix(dataset.graph.nodes)
    if is_shifted(matrix[is_training], matrix[is_other]):
        return is_measured & ~is_other
    return is_measured


def _select_inputs(options: PreprocessOptions, offered: Inputs) -> Inputs:
    """Returns those of a data set's inputs that the model names.

    Names in `OFFERS` are left out. Unless `options.keep_edges`, an input whose name starts with
    "edge" is sliced to zero rows.
    """
    candidates = {name: value for name, value in offered.items() if name not in OFFERS}
    selected = select_named_arguments(options.module, **candidates)
    if not options.keep_edges:
        # The edges are gone, and so are their rows.
        selected |= {name: x[:0] for name, x in selected.items() if name.startswith("edge")}
    return selected


def _describe_types(types: Types | None) -> str:
    """Describes a graph's node types and relations, for an error message."""
    if types is None:
        return "a homogeneous graph"
    return (
        f"the node types {types.nodes} with {types.widths} features, "
        f"and the relations {types.edges}"
    )


def _lists_to_tuples(value: Any) -> Any:
    """Turns the nested lists of JSON back into nested tuples."""
    if isinstance(value, list):
        return tuple(map(_lists_to_tuples, value))
    return value
