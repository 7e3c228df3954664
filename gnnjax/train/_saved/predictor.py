"""A trained model with all that it needs to be applied to a graph, and to be saved."""

import dataclasses
from itertools import permutations
from pathlib import Path
from typing import Any

import flax.linen as nn
import jraph
import numpy as np
import scipy.special
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from gnnjax._arrays import Tensor
from gnnjax._files import PathLike
from gnnjax.data import Dataset, Schema, Types
from gnnjax.data._dataset import distinct_ids
from gnnjax.data._gaps import filled
from gnnjax.data._schema import agrees, schema_from_json
from gnnjax.graph._pairs import sides_in
from gnnjax.tasks import Classes, Links, Task
from gnnjax.train import _features as features
from gnnjax.train import _predict
from gnnjax.train._batches import Source
from gnnjax.train._contract import Inputs, Variables
from gnnjax.train._models import OWN, TRAITS, traits_of
from gnnjax.train._recipe import (
    Model,
    Recipe,
    as_table,
    from_table,
    module_for,
    task_of,
)
from gnnjax.train._saved import folder as folders
from gnnjax.train._saved.predictions import Estimates, Predictions
from gnnjax.train._structure import with_structure

_ARRAYS = ("variables", "scaling", "history", "seen", "positions")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictor:
    """What `run` trains, and what a saved run holds.

    Attributes:
        recipe: The model's settings and its preprocessing.
        variables: The module's.
        num_features: F.
        class_names: One for each logit or target, or None for an encoder that was only pre-trained.
        multi_label: Whether a node may have several labels.
        schema: How the features were made from files. Give it to `data.read` for new files.
        scaling: What `standardize_features` measured, and the integer types that training saw.
        history: As in `Fit`.
        dataset_name: That of the named data set it was trained on, if any.
        of: What it predicts for: "nodes", "pairs" or "graphs".
        regression: Whether it predicts numbers.
        seen: For Graph-Bert, hashes of a sample of the edges and examples that it learned from, so
            that it is refused as the pre-trained run where those are held out.
        positions: For `eigenvectors` and `identities`: the training graph's, by node id.
        types: Those of a typed graph.
        subjects: The types of node that it predicts for, or the names of its links' two sides.
        directed: For links: whether a → b and b → a are two.

    Examples:
        >>> data = gnnjax.data.generate(num_nodes=100)
        >>> run = gnnjax.train.run(gnnjax.train.Recipe("gat", epochs=5), data, progress=False)
        >>> run.predictor.save(tmp_path / "run")
        >>> gnnjax.train.Predictor.load(tmp_path / "run").predict(data).probabilities.shape
        (100, 4)
    """

    recipe: Recipe
    variables: Variables = dataclasses.field(repr=False)
    num_features: int
    class_names: tuple[Any, ...] | None
    multi_label: bool = False
    schema: Schema | None = dataclasses.field(default=None, repr=False)
    scaling: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    history: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    dataset_name: str | None = None
    of: str = "nodes"
    regression: bool = False
    seen: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    positions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    types: Types | None = dataclasses.field(default=None, repr=False)
    subjects: tuple[str, ...] = ()
    directed: bool = False

    @property
    def model(self) -> nn.Module:
        """The Linen module. For one of NNX, `nnx.load` takes the `variables`."""
        if self.class_names is None:
            return self.recipe.module(None)
        return module_for(self.recipe, self.task, len(self.class_names))

    @property
    def task(self) -> Task:
        """What `train.predict` needs beside the module."""
        return self._task_on(self)

    def predict(
        self,
        data: Dataset | jraph.GraphsTuple,
        *,
        pairs: Tensor | None = None,
        top: int | None = None,
        nodes: Tensor | None = None,
        mesh: Mesh | None = None,
    ) -> Predictions | Estimates:
        """For any graph with the same features, which the recipe prepares.

        A run that classifies gives `Predictions`, and any other `Estimates`.

        Args:
            data: Each of its graphs, or its nodes of the labelled type, gets a row. For links,
                give all the known edges.
            pairs: For a run on pairs: [M, 2] indices of nodes, as `data.read_pairs` gives them.
            top: For links, without `pairs`: how many of each node's best new links to list, as in
                `train.best_links`. By default 10.
            nodes: The indices of the nodes to list those for. By default all, or with types all of
                the links' first type.
            mesh: As in `fit`.
        """
        if self.class_names is None:
            raise ValueError("this run was only pre-trained; fine-tune it, or ask for embeddings")
        ranks = isinstance(self.task, Links) and pairs is None
        if (top is not None or nodes is not None) and not ranks:
            raise ValueError("top is for a run on links, as nodes is, and goes without pairs")
        (source, inputs), task = self._fed(data, mesh), self._task_on(data)
        given = self.model, self.variables, source
        options: dict[str, Any] = {"task": task, "inputs": inputs, "mesh": mesh}
        sides: Any = task.sides if isinstance(task, Links) and self.types else None
        if ranks:
            nodes = np.asarray(sides[0]) if sides and nodes is None else nodes
            top = 10 if top is None else top
            pairs, logits = _predict.best_links(*given, top=top, nodes=nodes, **options)
            return self._named(data, logits[:, None], pairs)
        outputs = _finite(_predict.predict(*given, pairs=pairs, **options))
        for pair in np.asarray(pairs) if sides else ():
            if not any(a in sides[0] and b in sides[1] for a, b in permutations(pair.tolist())):
                raise ValueError(f"the pair {pair} does not join {' and '.join(self.subjects)}")
        return self._named(data, outputs, pairs)

    def embed(self, data: Dataset | jraph.GraphsTuple, *, mesh: Mesh | None = None) -> np.ndarray:
        """[N, D], as in `train.embed`."""
        source, inputs = self._fed(data, mesh)
        return _finite(_predict.embed(self.model, self.variables, source, inputs=inputs, mesh=mesh))

    def save(self, folder: PathLike) -> None:
        """Makes `folder` a saved run, or replaces the one in it. A crash leaves that one whole."""
        description = {
            "recipe": as_table(self.recipe),
            "num_features": int(self.num_features),
            "class_names": self.class_names,
            "multi_label": self.multi_label,
            "dataset_name": self.dataset_name,
            "schema": None if self.schema is None else dataclasses.asdict(self.schema),
            "of": self.of,
            "regression": self.regression,
            "types": None if self.types is None else dataclasses.asdict(self.types),
            "subjects": self.subjects,
            "directed": self.directed,
        }
        arrays = flatten_dict({name: getattr(self, name) for name in _ARRAYS}, sep="/")
        folders.write(Path(folder), description, arrays)

    @staticmethod
    def load(
        folder: PathLike, *, model: Model | None = None, task: Task | None = None
    ) -> "Predictor":
        """Opens a saved run. A damaged one, or one from a newer version, is refused.

        A run holds no code, so give a `model` or a `task` of your own again.
        """
        description, flat = folders.read(Path(folder))
        names, schema, arrays = (
            description["class_names"],
            description["schema"],
            unflatten_dict(flat, sep="/"),
        )
        try:
            recipe = from_table(description["recipe"], model, task)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from error
        return Predictor(
            recipe=recipe,
            num_features=description["num_features"],
            class_names=None if names is None else tuple(names),
            multi_label=description["multi_label"],
            dataset_name=description["dataset_name"],
            schema=None if schema is None else schema_from_json(schema),
            of=description.get("of", "nodes"),
            regression=description.get("regression", False),
            types=(types := description.get("types")) and Types(**_tuples(types)),
            subjects=tuple(description.get("subjects", ())),
            directed=description.get("directed", False),
            **{name: arrays.get(name, {}) for name in _ARRAYS},
        )

    def _task_on(self, data: Any) -> Task:
        """With the sides that its links have in that data."""
        sides: Any = None
        if self.of == "pairs" and self.subjects and self.types:
            sides = tuple(map(data.types.rows, self.subjects))
        elif self.of == "pairs" and self.subjects and data is not self:
            sides = sides_in(getattr(data, "graph", data))
        return task_of(self.recipe, self, len(self.class_names or ()), sides)

    def _named(
        self, data: Dataset | jraph.GraphsTuple, outputs: np.ndarray, pairs: Tensor | None
    ) -> Predictions | Estimates:
        task, names = self.task, self.class_names or ()
        ids = getattr(data, "graph_ids" if self.of == "graphs" else "node_ids", None)
        if isinstance(task, Links):
            outputs, names = scipy.special.expit(outputs), ("probability",)
        elif isinstance(task, Classes) and self.multi_label:
            outputs = scipy.special.expit(outputs)
        elif isinstance(task, Classes):
            outputs = scipy.special.softmax(outputs, axis=1)
        names = names if len(names) == outputs.shape[1] else tuple(range(outputs.shape[1]))
        types, rows = getattr(data, "types", None), [np.arange(len(outputs)).tolist()]
        if pairs is not None:
            rows = np.asarray(pairs).T.tolist()
        elif types and self.subjects:
            rows = [[row for name in self.subjects for row in types.rows(name)]]
            outputs = outputs[rows[0]]
        first, *second = (tuple(ids[i] if ids else i for i in end) for end in rows)
        kinds = tuple(tuple(types.of(end)) for end in rows) if types else ()
        if isinstance(task, Classes) and pairs is None:
            return Predictions(first, names, outputs, self.multi_label, kinds)
        return Estimates(first, names, outputs, second[0] if second else None, kinds)

    def _fed(self, data: Dataset | jraph.GraphsTuple, mesh: Mesh | None) -> tuple[Source, Inputs]:
        graph, recipe = data.graph if isinstance(data, Dataset) else data, self.recipe
        width, traits = features.count_features(graph), traits_of(recipe._blueprint.kind)
        if (types := getattr(data, "types", None)) != self.types:
            raise ValueError(
                f"the model was trained on {_shown(self.types)}, and this data has {_shown(types)}"
            )
        if (schema := getattr(data, "schema", None)) and self.schema:
            if not agrees(self.schema, schema):
                raise ValueError(
                    "these features were not made as the model's were; "
                    "read them with schema=predictor.schema"
                )
            graph = filled(graph, self.schema)
        if width != self.num_features:
            raise ValueError(
                f"the model takes {self.num_features} features, and the graph has {width}"
            )
        graph = with_structure(recipe, graph, distinct_ids(data), self.positions)
        graph = features.preprocess(recipe, graph, self.scaling, data)
        sampled = recipe.fanout and traits not in (OWN, TRAITS["acmp"])
        if self.of == "graphs" or not (sampled or traits is TRAITS["graph-bert"]):
            recipe = recipe.replace({"batch_size": None, "fanout": ()})
        elif recipe.fanout:  # a saved run may have learned with fewer hops than it has layers
            lacking = len(self.model.hidden) + 1 - len(recipe.fanout)
            recipe = recipe.replace({"fanout": [*recipe.fanout, *[recipe.fanout[-1]] * lacking]})
        inputs = features.inputs_for(recipe, graph, progress=False)
        source, inputs = features.source_of(
            recipe, graph, self.of, inputs, getattr(mesh, "size", 1)
        )
        return source, inputs | features.own_inputs(recipe, getattr(data, "inputs", {}))


def _shown(types: Types | None) -> str:
    if types is None:
        return "a graph with no types"
    return f"the types {types.nodes} with {types.widths} features, and the relations {types.edges}"


def _tuples(value: Any) -> Any:
    """JSON has only lists."""
    if isinstance(value, dict):
        return {name: _tuples(each) for name, each in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _finite(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32) if rows.itemsize < 4 else rows
    if not np.isfinite(rows).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    return rows
