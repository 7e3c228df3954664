"""A trained model with all that it needs to be applied to a graph, and to be saved."""

import dataclasses
from pathlib import Path
from typing import Any

import jraph
import numpy as np
import scipy.special
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from gnnjax._files import PathLike
from gnnjax.data import Dataset, Schema
from gnnjax.data._schema import schema_from_json
from gnnjax.train import _predict
from gnnjax.train._engine.state import Variables
from gnnjax.train._recipes import features as _prepare
from gnnjax.train._recipes.recipe import Recipe, as_table, build_model, from_table
from gnnjax.train._saved import folder as _folder
from gnnjax.train._saved.predictions import Predictions

_ARRAYS = ("variables", "scaling", "history")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictor:
    """What `run` trains, and what a saved run holds.

    Attributes:
        recipe: The model's settings and its preprocessing.
        variables: The module's.
        num_features: F.
        class_names: One for each logit, or None for an encoder that was only pre-trained.
        multi_label: Whether a node may have several labels.
        schema: How the features were made from files. Give it to `data.read` for new files.
        scaling: What `standardize_features` measured.
        history: As in `Fit`.
        dataset_name: That of the named data set it was trained on, if any.

    Example:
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

    @property
    def model(self) -> Any:
        """The Flax module."""
        return build_model(self.recipe, None if self.class_names is None else len(self.class_names))

    def predict(
        self, data: Dataset | jraph.GraphsTuple, *, mesh: Mesh | None = None
    ) -> Predictions:
        """Classifies each node of any graph with the same features. The recipe prepares them."""
        if self.class_names is None:
            raise ValueError("this run was only pre-trained; fine-tune it, or ask for embeddings")
        logits = self._apply(_predict.predict, data, mesh)
        probabilities = (
            scipy.special.expit(logits)
            if self.multi_label
            else scipy.special.softmax(logits, axis=1)
        )
        ids = getattr(data, "node_ids", None) or tuple(range(len(logits)))
        return Predictions(ids, self.class_names, probabilities, self.multi_label)

    def embed(self, data: Dataset | jraph.GraphsTuple, *, mesh: Mesh | None = None) -> np.ndarray:
        """[N, D], as in `train.embed`."""
        return self._apply(_predict.embed, data, mesh)

    def save(self, folder: PathLike) -> None:
        """Makes `folder` a saved run, or replaces the one in it. A crash leaves that one whole."""
        description = {
            "recipe": as_table(self.recipe),
            "num_features": int(self.num_features),
            "class_names": self.class_names,
            "multi_label": self.multi_label,
            "dataset_name": self.dataset_name,
            "schema": None if self.schema is None else dataclasses.asdict(self.schema),
        }
        arrays = flatten_dict({name: getattr(self, name) for name in _ARRAYS}, sep="/")
        _folder.write(Path(folder), description, arrays)

    @staticmethod
    def load(folder: PathLike) -> "Predictor":
        """Opens a saved run. A damaged one, or one from a newer version, is refused."""
        description, flat = _folder.read(Path(folder))
        names, schema, arrays = (
            description["class_names"],
            description["schema"],
            unflatten_dict(flat, sep="/"),
        )
        return Predictor(
            recipe=from_table(description["recipe"]),
            num_features=description["num_features"],
            class_names=None if names is None else tuple(names),
            multi_label=description["multi_label"],
            dataset_name=description["dataset_name"],
            schema=None if schema is None else schema_from_json(schema),
            **{name: arrays.get(name, {}) for name in _ARRAYS},
        )

    def _apply(self, function: Any, data: Any, mesh: Mesh | None) -> np.ndarray:
        graph = data.graph if isinstance(data, Dataset) else data
        _prepare.check_features(graph)
        if (schema := getattr(data, "schema", None)) and self.schema not in (None, schema):
            raise ValueError(
                "these features were not made as the model's were; "
                "read them with schema=predictor.schema"
            )
        if (width := graph.nodes.shape[1]) != self.num_features:
            raise ValueError(
                f"the model takes {self.num_features} features, and the graph has {width}"
            )
        graph = _prepare.preprocess(self.recipe, graph, self.scaling)
        recipe, context = self.recipe, None
        if recipe.model == "graph-bert":
            context = _prepare.context_of(recipe, graph, progress=False)
        elif not recipe.fanout or recipe.model != "gat":  # only GAT can go layer by layer
            recipe = recipe.replace({"batch_size": None})
        source, inputs = _prepare.source_of(recipe, graph, context, getattr(mesh, "size", 1))
        rows = function(self.model, self.variables, source, inputs=inputs, mesh=mesh)
        rows = rows.astype(np.float32) if rows.itemsize < 4 else rows
        if not np.isfinite(rows).all():
            raise FloatingPointError("the model's outputs on this graph are not finite")
        return rows
