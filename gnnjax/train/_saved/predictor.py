"""A trained model with all that it needs to be applied to a graph, and to be saved."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jraph
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from gnnjax._arrays import Tensor
from gnnjax._files import PathLike
from gnnjax.data import Dataset, Schema, Types
from gnnjax.data._types import Relation
from gnnjax.graph._pairs import SharedSides, Sides, pairs_of, sides_in
from gnnjax.tasks import Task
from gnnjax.train import _predict
from gnnjax.train._engine import Inputs, Source, Variables, make_offers
from gnnjax.train._jobs import hide_edge_features, list_offers
from gnnjax.train._preprocess import Preprocessed, Preprocessor
from gnnjax.train._recipes import (
    Model,
    Recipe,
    choose_source,
    make_model,
    make_preprocess_options,
    make_task,
    recipe_from_table,
    recipe_to_table,
)
from gnnjax.train._saved.ensemble import Member, average_outputs
from gnnjax.train._saved.folder import read_run, write_run
from gnnjax.train._saved.predictions import Estimates, Predictions, name_outputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictor:
    """A trained model with its preprocessing, ready to predict on new data and to be saved.

    Get one from `Run.predictor` or from `Predictor.load`, and not from the constructor. `predict`
    and `embed` apply the same preprocessing as in training.

    Attributes:
        recipe: The recipe that was trained, with the model's hyperparameters and preprocessing.
        variables: The trained Linen variables, including those of the task's readout.
        num_features: F, the number of node features before preprocessing.
        class_names: The name of each class or regression target, or None for an encoder that was
            only pre-trained.
        multi_label: Whether the task is multi-label classification.
        schema: How the features were made from a table's columns, if they were. Pass it to
            `data.read` to encode new files in the same way.
        scaling: The column statistics of `standardize_features`, and the categories of the integer
            features that training saw.
        history: The losses and the validation score of each epoch, as in `Fit`.
        dataset_name: The name of the built-in data set that it was trained on, or None.
        of: What it predicts for: `"nodes"`, `"edges"`, `"pairs"` or `"graphs"`.
        regression: Whether the task is regression.
        seen: For a model that supports pre-training, hashes of a sample of the edges and examples
            that it was trained on. `run` uses them to detect leakage: it raises an error if this
            predictor is fine-tuned on a split that holds those out.
        positions: For the recipe's `eigenvectors` and `identities`, the training graph's positional
            encodings and hashed node ids.
        types: The node and edge types of a heterogeneous graph, or None.
        subjects: The node types that it predicts for, or for link prediction the names of the two
            node sets that links connect.
        directed: For link prediction, whether a → b and b → a are different links.
        relation: For link prediction in a heterogeneous graph, the relation that is predicted. A
            pair that only another relation connects can still be suggested.
        thresholds: The decision thresholds if a class is rare, as in `Predictions`. They are chosen
            on the validation set.
        earlier_rules: Whether to suggest links by the rules of the releases that saved runs in
            formats 1 to 3. It is set when such a run is loaded.
        views: What is needed to compute the recipe's `structure`, `smoothing_hops` and `label_hops`
            features. With `label_hops`, this includes the training labels.
        members: For an ensemble from `auto`, the models whose outputs `predict` averages, in order
            of falling weight. `recipe`, `variables`, `model`, `preprocess` and `embed` then refer
            to the first member.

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
    relation: Relation | None = None
    thresholds: tuple[float, ...] | None = None
    earlier_rules: bool = dataclasses.field(default=False, repr=False)
    views: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    members: tuple[Member, ...] = dataclasses.field(default=(), repr=False)

    @property
    def model(self) -> nn.Module:
        """The model as a Linen module, to apply with `variables`.

        To get an NNX module instead, build one and write `variables` into it with `nnx.load`.
        """
        if self.class_names is None:
            return self.recipe.module(None)
        return make_model(self.recipe, self.task, len(self.class_names))

    @property
    def task(self) -> Task:
        """The task that was trained, with its readout, as `train.predict` takes it."""
        return self._make_task(self._find_sides(None))

    def predict(
        self,
        data: Dataset | jraph.GraphsTuple,
        *,
        pairs: Tensor | None = None,
        top: int | None = None,
        nodes: Tensor | None = None,
        mesh: Mesh | None = None,
        check: bool = True,
    ) -> Predictions | Estimates:
        """Preprocesses a graph as in training, and returns the model's predictions for it.

        The graph may be a new one, but it must have the same features as the training graph. A
        transductive model, whose recipe has `eigenvectors` or `identities`, needs the training
        graph itself, which may be reordered or have gained nodes. A model with `label_hops` needs
        some known labels in the graph. An ensemble leaves out any member that cannot be applied to
        the graph, with a warning.

        Args:
            data: A data set or a graph. Each of its nodes, edges or graphs gets a prediction; in a
                heterogeneous graph, only the nodes of the labelled types do. For link prediction,
                it should contain all the known edges.
            pairs: For a model trained on pairs, the `[M, 2]` node indices to predict for, such as
                the result of `data.read_pairs`. Without them, a link prediction model suggests new
                links, as `train.best_links` does.
            top: The number of new links to suggest per node. The default is 10.
            nodes: The indices of the nodes to suggest links for. The default is all the nodes, or
                in a heterogeneous graph all those of the relation's source type.
            mesh: A device mesh to predict on, as in `fit`.
            check: Whether to check the module, as in `fit`.

        Returns:
            `Predictions` for the classification of nodes, edges or graphs, and `Estimates` for
                regression, link prediction and any other task.

        Raises:
            ValueError: The data's features, schema or types differ from the training data's, a
                transductive model is given another graph, or the run was only pre-trained.
            FloatingPointError: The model's outputs are not finite.
        """
        if self.class_names is None:
            raise ValueError("this run was only pre-trained; fine-tune it, or ask for embeddings")
        suggests_links = self.task.can_rank and pairs is None
        if (top is not None or nodes is not None) and not suggests_links:
            raise ValueError("top and nodes apply only to link prediction, when no pairs are given")
        sides = self._find_heterogeneous_sides(data)
        if suggests_links:
            if nodes is None and sides:
                nodes = np.asarray(sides[0])
            top = 10 if top is None else top
            pairs, outputs = self._suggest_links(data, top, nodes, mesh, check)
        elif self.members:
            outputs = average_outputs(
                self.members, lambda member: member._compute_outputs(data, pairs, mesh, check)
            )
        else:
            outputs = self._compute_outputs(data, pairs, mesh, check)
            if sides:
                _check_pairs_join(np.asarray(pairs), sides, self.subjects)
        return name_outputs(
            outputs,
            self.task,
            data,
            pairs,
            self.class_names,
            self.multi_label,
            self.subjects,
            self.thresholds,
        )

    def preprocess(self, data: Dataset | jraph.GraphsTuple) -> Preprocessed:
        """Returns the graph and the keyword arguments that `predict` would pass to the model.

        Use them to call the model yourself, for example to read its attention weights or to take a
        gradient. If the labels are on edges, a model that takes edge weights gets this graph with
        `edges=None`.

        Args:
            data: A data set or a graph with the same features as the training graph.

        Examples:
            >>> data = gnnjax.data.generate(num_nodes=100)
            >>> recipe = gnnjax.train.Recipe("gat", standardize_features=True, epochs=5)
            >>> predictor = gnnjax.train.run(recipe, data, progress=False).predictor
            >>> ready = predictor.preprocess(data)
            >>> logits = predictor.model.apply(predictor.variables, ready.graph, **ready.inputs)
            >>> np.allclose(jax.nn.softmax(logits.nodes), predictor.predict(data).probabilities)
            True
        """
        ready = self._preprocessor.transform(data)
        names = list_offers(self.model, Task(), has_padding=False)
        offers = make_offers(ready.graph, ready.inputs, names)
        return Preprocessed(ready.graph, ready.inputs | offers)

    def embed(
        self, data: Dataset | jraph.GraphsTuple, *, mesh: Mesh | None = None, check: bool = True
    ) -> np.ndarray:
        """Preprocesses a graph as in training, and returns its node embeddings.

        Args:
            data: A data set or a graph with the same features as the training graph.
            mesh: A device mesh to run on, as in `fit`.
            check: Whether to check the module, as in `fit`.

        Returns:
            A NumPy array `[N, D]` of the embeddings that `train.embed` describes.
        """
        source, inputs = self._choose_source(data, mesh)
        if self.of == "edges":
            source = hide_edge_features(self.model, source)
        embeddings = _predict.embed(
            self.model, self.variables, source, inputs=inputs, mesh=mesh, check=check
        )
        return _check_finite(embeddings)

    def save(self, folder: PathLike) -> None:
        """Saves the predictor in a folder, as `run.json` and a safetensors file.

        Saving is atomic: if it is interrupted, a run that was already in the folder stays intact.

        Args:
            folder: A new or empty folder, or one that holds a saved run, which is replaced.

        Raises:
            FileExistsError: The folder holds other files, and no saved run.
        """
        description, arrays = self._to_saved()
        write_run(Path(folder), description, flatten_dict(arrays, sep="/"))

    @staticmethod
    def load(
        folder: PathLike, *, model: Model | None = None, task: Task | None = None
    ) -> "Predictor":
        """Loads a predictor that `save`, `run` or the command line has saved.

        Args:
            folder: The folder of the saved run.
            model: The model, if the run was trained with one of your own. A saved run holds no
                code, so it must be passed again.
            task: The task, if the run was trained with one of your own.

        Raises:
            FileNotFoundError: The folder holds no finished run, or a file of the run is missing.
            ValueError: The run is damaged, was saved by a newer version of gnnjax, or needs a
                `model` or a `task` that is missing or different.
        """
        description, flat_arrays = read_run(Path(folder))
        arrays = unflatten_dict(flat_arrays, sep="/")
        return Predictor._from_saved(folder, description, arrays, model, task)

    def _to_saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the entries of `run.json`, and the nested arrays."""
        if self.members:
            return self._ensemble_to_saved()
        description, arrays = self._preprocessor.to_saved()
        description |= {
            "recipe": recipe_to_table(self.recipe),
            "class_names": self.class_names,
            "multi_label": self.multi_label,
            "dataset_name": self.dataset_name,
            "of": self.of,
            "regression": self.regression,
            "subjects": self.subjects,
            "directed": self.directed,
            "relation": self.relation,
            "thresholds": self.thresholds,
            "earlier_rules": self.earlier_rules,
        }
        arrays |= {"variables": self.variables, "history": self.history, "seen": self.seen}
        return description, arrays

    def _ensemble_to_saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns an ensemble's entries, with a run for each member, and its arrays by member."""
        entries = []
        arrays = {}
        for index, member in enumerate(self.members):
            run, arrays[f"member{index}"] = member.predictor._to_saved()
            entries.append({"weight": member.weight, "temperature": member.temperature, "run": run})
        return {"members": entries, "thresholds": self.thresholds}, arrays

    @staticmethod
    def _from_saved(
        folder: PathLike,
        description: Mapping[str, Any],
        arrays: Mapping[str, Any],
        model: Model | None = None,
        task: Task | None = None,
    ) -> "Predictor":
        """Rebuilds a predictor from what `_to_saved` returned, and a user's own code.

        `folder` is only for the message of an error in the recipe.
        """
        if "members" in description:
            members = []
            for index, entry in enumerate(description["members"]):
                predictor = Predictor._from_saved(
                    folder, entry["run"], arrays[f"member{index}"], model, task
                )
                members.append(Member(predictor, entry["weight"], entry["temperature"]))
            thresholds = _as_tuple(description["thresholds"])
            heaviest = members[0].predictor
            return dataclasses.replace(heaviest, members=tuple(members), thresholds=thresholds)

        try:
            recipe = recipe_from_table(description["recipe"], model, task)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from error
        class_names = _as_tuple(description["class_names"])
        options = make_preprocess_options(
            recipe, description["of"], description["regression"], class_names
        )
        return make_predictor(
            recipe,
            Preprocessor.from_saved(options, description, arrays),
            variables=arrays.get("variables", {}),
            history=arrays.get("history", {}),
            seen=arrays.get("seen", {}),
            class_names=class_names,
            multi_label=description["multi_label"],
            dataset_name=description["dataset_name"],
            of=description["of"],
            regression=description["regression"],
            subjects=tuple(description["subjects"]),
            directed=description["directed"],
            relation=_as_tuple(description["relation"]),
            thresholds=_as_tuple(description["thresholds"]),
            earlier_rules=description["earlier_rules"],
        )

    @property
    def _preprocessor(self) -> Preprocessor:
        """The fitted preprocessor, whose measurements are among this record's public fields."""
        return Preprocessor(
            options=make_preprocess_options(
                self.recipe, self.of, self.regression, self.class_names
            ),
            num_features=self.num_features,
            schema=self.schema,
            types=self.types,
            scaling=self.scaling,
            positions=self.positions,
            views=self.views,
        )

    def _compute_outputs(
        self,
        data: Dataset | jraph.GraphsTuple,
        pairs: Tensor | None,
        mesh: Mesh | None,
        check: bool,
    ) -> np.ndarray:
        """Returns the model's logits, or its values, for each example of the data."""
        source, inputs = self._choose_source(data, mesh)
        task = self._make_task(self._find_sides(data))
        options: dict[str, Any] = {"task": task, "inputs": inputs, "mesh": mesh, "check": check}
        outputs = _predict.predict(self.model, self.variables, source, pairs=pairs, **options)
        return _check_finite(outputs)

    def _suggest_links(
        self,
        data: Dataset | jraph.GraphsTuple,
        top: int,
        nodes: Tensor | None,
        mesh: Mesh | None,
        check: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best new links of some nodes as pairs [M, 2], and their logits [M, 1]."""
        source, inputs = self._choose_source(data, mesh)
        task = self._make_task(self._find_sides(data))
        options: dict[str, Any] = {"task": task, "inputs": inputs, "mesh": mesh, "check": check}
        options["known"] = self._list_known_links(data)
        pairs, logits = _predict.best_links(
            self.model, self.variables, source, top=top, nodes=nodes, **options
        )
        return pairs, logits[:, None]

    def _find_heterogeneous_sides(self, data: Dataset | jraph.GraphsTuple) -> Sides | None:
        """Returns the node sets of a heterogeneous graph's links, or None for any other run."""
        if self.types is None or not self.task.can_rank:
            return None
        if getattr(data, "types", None) != self.types:
            return None  # preprocessing will refuse this data
        sides = self._find_sides(data)
        return getattr(self._make_task(sides), "sides", None) or sides

    def _make_task(self, sides: Sides | None) -> Task:
        """Builds the run's task, for a graph whose links connect the node sets `sides`."""
        return make_task(
            self.recipe,
            of=self.of,
            regression=self.regression,
            num_outputs=len(self.class_names or ()),
            directed=self.directed,
            sides=sides,
        )

    def _find_sides(self, data: Dataset | jraph.GraphsTuple | None) -> Sides | None:
        """Finds the links' two node sets in new `data`, or with None in the training graph.

        It returns (the nodes that may be a link's first endpoint, those that may be its second),
        from the types, or else the data set's own sides, or else the edges. It returns None if the
        run had no sides, or if none of those shows two.
        """
        if self.of != "pairs" or not self.subjects:
            return None
        types = self.types if data is None else getattr(data, "types", None)
        if types is not None:
            first, second = self.subjects
            sides = (types.rows(first), types.rows(second))
            if self.relation is not None and _has_rival_relation(types, self.relation):
                return SharedSides(sides)
            return sides
        if data is None:
            return None
        if not isinstance(data, Dataset):
            return sides_in(data)
        if data.sides and not self.earlier_rules:
            return data.sides
        return sides_in(data.graph)

    def _list_known_links(self, data: Dataset | jraph.GraphsTuple) -> np.ndarray | None:
        """Returns the pairs [K, 2] not to suggest, or None for all the model's edges."""
        if self.earlier_rules:
            return None
        if not isinstance(data, Dataset):
            return pairs_of(data)
        pairs = pairs_of(data.graph)
        if self.relation is None or data.types is None:
            return pairs
        edge_types = np.asarray(data.inputs["edge_types"])
        return pairs[edge_types == data.types.edges.index(self.relation)]

    def _choose_source(
        self, data: Dataset | jraph.GraphsTuple, mesh: Mesh | None
    ) -> tuple[Source, Inputs]:
        """Preprocesses new data, and returns (the graph or a sampler of it, the model's inputs)."""
        ready = self._preprocessor.transform(data)
        return choose_source(self._adapt_batching(), ready, self.of, mesh)

    def _adapt_batching(self) -> Recipe:
        """Returns the recipe with the `batch_size` and `fanout` that prediction should use.

        For nodes or pairs, a `context_only` model keeps both, and a sampled model with a known
        number of layers has its last fan-out repeated until each layer has one. In every other case
        both are cleared.
        """
        recipe = self.recipe
        hooks = recipe._hooks
        if self.of != "graphs" and hooks.context_only:
            return recipe  # a batch of contexts gives exactly what the whole graph does
        if self.of != "graphs" and recipe.fanout and hooks.num_layers is not None:
            # A run of an older release may have sampled fewer hops than it has layers.
            missing = [recipe.fanout[-1]] * (hooks.num_layers - len(recipe.fanout))
            return recipe.replace({"fanout": [*recipe.fanout, *missing]})
        return recipe.replace({"batch_size": None, "fanout": ()})


def make_predictor(recipe: Recipe, preprocessor: Preprocessor, **fields: Any) -> Predictor:
    """Makes a `Predictor` from a fitted preprocessor and the rest of its fields."""
    return Predictor(
        recipe=recipe,
        num_features=preprocessor.num_features,
        schema=preprocessor.schema,
        types=preprocessor.types,
        scaling=preprocessor.scaling,
        positions=preprocessor.positions,
        views=preprocessor.views,
        **fields,
    )


def _as_tuple(saved: list | None) -> tuple | None:
    """Returns a list from JSON as a tuple, and None as it is."""
    return None if saved is None else tuple(saved)


def _has_rival_relation(types: Types, relation: Relation) -> bool:
    """Tells whether another relation may join pairs that could be new links of `relation`."""
    first, name, second = relation
    rivals = {each for each in types.edges if {each[0], each[2]} == {first, second}} - {relation}
    if first != second:
        rivals.discard((second, f"rev_{name}", first))  # which joins the very same pairs
    return bool(rivals)


def _check_pairs_join(pairs: np.ndarray, sides: Sides, side_names: tuple[str, ...]) -> None:
    """Refuses a pair that does not have one endpoint in each of the two node sets, in either order.

    `pairs` is [M, 2], and `sides` holds each side's nodes. `side_names` only words the ValueError.
    """
    on_first = np.isin(pairs, sides[0])
    on_second = np.isin(pairs, sides[1])
    joins = (on_first & on_second[:, ::-1]).any(axis=1)
    if not joins.all():
        pair = pairs[joins.argmin()]
        raise ValueError(f"the pair {pair} does not connect {' and '.join(side_names)}")


def _check_finite(outputs: np.ndarray) -> np.ndarray:
    """Returns a model's outputs in float32 or wider, or raises an error if any is not finite."""
    if outputs.itemsize < 4:
        outputs = outputs.astype(np.float32)
    if not np.isfinite(outputs).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    return outputs
