"""A trained model with all that it needs to be applied to a graph, and to be saved."""

import dataclasses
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
from gnnjax.data import Dataset, Schema
from gnnjax.data._gaps import filled
from gnnjax.data._schema import agrees, schema_from_json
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
        positions: With the recipe's `eigenvectors`, those of the training graph, by node id.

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

    @property
    def model(self) -> nn.Module:
        """The Linen module. For one of NNX, `nnx.load` takes the `variables`."""
        if self.class_names is None:
            return self.recipe.module(None)
        return module_for(self.recipe, self.task, len(self.class_names))

    @property
    def task(self) -> Task:
        """What `train.predict` needs beside the module."""
        return task_of(self.recipe, self.of, self.regression, len(self.class_names or ()))

    def predict(
        self,
        data: Dataset | jraph.GraphsTuple,
        *,
        pairs: Tensor | None = None,
        top: int | None = None,
        mesh: Mesh | None = None,
    ) -> Predictions | Estimates:
        """For any graph with the same features, which the recipe prepares.

        A run that classifies gives `Predictions`, and any other `Estimates`.

        Args:
            data: Each of its nodes or graphs gets a row. For links, give all the known edges.
            pairs: For a run on pairs: [M, 2] indices of nodes, as `data.read_pairs` gives them.
            top: For links, without `pairs`: how many of each node's best new links to list, as in
                `train.best_links`. By default 10.
            mesh: As in `fit`.
        """
        if self.class_names is None:
            raise ValueError("this run was only pre-trained; fine-tune it, or ask for embeddings")
        task, given = self.task, (self.model, self.variables)
        ranks = isinstance(task, Links) and pairs is None
        if top is not None and not ranks:
            raise ValueError("top is for a run on links, and goes without pairs")
        source, inputs = self._fed(data, mesh)
        if ranks:
            top = 10 if top is None else top
            pairs, logits = _predict.best_links(
                *given, source, task=task, top=top, inputs=inputs, mesh=mesh
            )
            return self._named(data, logits[:, None], pairs)
        outputs = _predict.predict(*given, source, task=task, pairs=pairs, inputs=inputs, mesh=mesh)
        return self._named(data, _finite(outputs), pairs)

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
            **{name: arrays.get(name, {}) for name in _ARRAYS},
        )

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
        if pairs is not None:
            ends = np.asarray(pairs).T.tolist()
            first, second = (tuple(ids[i] if ids else i for i in end) for end in ends)
            return Estimates(first, names, outputs, second)
        ids = ids or tuple(range(len(outputs)))
        if isinstance(task, Classes):
            return Predictions(ids, names, outputs, self.multi_label)
        return Estimates(ids, names, outputs)

    def _fed(self, data: Dataset | jraph.GraphsTuple, mesh: Mesh | None) -> tuple[Source, Inputs]:
        graph, recipe = data.graph if isinstance(data, Dataset) else data, self.recipe
        width, traits = features.count_features(graph), traits_of(recipe._blueprint.kind)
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
        graph = with_structure(recipe, graph, getattr(data, "node_ids", None), self.positions)
        graph = features.preprocess(recipe, graph, self.scaling)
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


def _finite(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32) if rows.itemsize < 4 else rows
    if not np.isfinite(rows).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    return rows
