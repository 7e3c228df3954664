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
        of: What it predicts for: "nodes", "edges", "pairs" or "graphs".
        regression: Whether it predicts numbers.
        seen: For a model that can be pre-trained, hashes of a sample of the edges and examples that
            it learned from, so that it is refused as the pre-trained run where those are held out.
        positions: For `eigenvectors` and `identities`: the training graph's, by node id.
        types: Those of a typed graph.
        subjects: The types of node that it predicts for, or the names of its links' two sides.
        directed: For links: whether a → b and b → a are two.
        relation: For links in a typed graph: theirs. Other relations' edges bar no suggestion.
        thresholds: If a class is rare, as in `Predictions`. They come from validation data.
        earlier_rules: Suggest links as the releases did that saved runs in formats 1 to 3.
        views: What the recipe's views need. With `label_hops`, that includes the training labels.
        members: From `auto`, the models whose outputs `predict` averages, with the heaviest first.
            The recipe, the variables, `model`, `preprocess` and `embed` are then that member's.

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
        """The Linen module. For one of NNX, `nnx.load` takes the `variables`."""
        if self.class_names is None:
            return self.recipe.module(None)
        return make_model(self.recipe, self.task, len(self.class_names))

    @property
    def task(self) -> Task:
        """What `train.predict` needs beside the module."""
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
        """For any graph with the same features, which the recipe prepares.

        A run that classifies gives `Predictions`, and any other `Estimates`.

        Args:
            data: Each of its graphs or edges, or its nodes of the labelled type, gets a row. For
                links, give all the known edges.
            pairs: For a run on pairs: [M, 2] indices of nodes, as `data.read_pairs` gives them.
            top: For links, without `pairs`: how many of each node's best new links to list, as in
                `train.best_links`. By default 10.
            nodes: The indices of the nodes to list those for. By default all, or with types all of
                the links' first type.
            mesh: As in `fit`.
            check: As in `fit`.
        """
        if self.class_names is None:
            raise ValueError("this run was only pre-trained; fine-tune it, or ask for embeddings")
        suggests_links = self.task.can_rank and pairs is None
        if (top is not None or nodes is not None) and not suggests_links:
            raise ValueError("top is for a run on links, as nodes is, and goes without pairs")
        typed_sides = self._find_typed_sides(data)
        if suggests_links:
            if nodes is None and typed_sides:
                nodes = np.asarray(typed_sides[0])
            top = 10 if top is None else top
            pairs, outputs = self._suggest_links(data, top, nodes, mesh, check)
        elif self.members:
            outputs = average_outputs(
                self.members, lambda member: member._compute_outputs(data, pairs, mesh, check)
            )
        else:
            outputs = self._compute_outputs(data, pairs, mesh, check)
            if typed_sides:
                _check_pairs_join(np.asarray(pairs), typed_sides, self.subjects)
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
        """The graph and the keyword arguments as the saved model gets them from `predict`.

        With them you can call the model yourself, to read its attention or take a gradient. In a
        run on edges, a model that takes weights gets this graph with `edges=None`.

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
        """[N, D], as in `train.embed`."""
        source, inputs = self._choose_source(data, mesh)
        if self.of == "edges":
            source = hide_edge_features(self.model, source)
        embeddings = _predict.embed(
            self.model, self.variables, source, inputs=inputs, mesh=mesh, check=check
        )
        return _check_finite(embeddings)

    def save(self, folder: PathLike) -> None:
        """Makes `folder` a saved run, or replaces the one in it. A crash leaves that one whole."""
        description, arrays = self._to_saved()
        write_run(Path(folder), description, flatten_dict(arrays, sep="/"))

    @staticmethod
    def load(
        folder: PathLike, *, model: Model | None = None, task: Task | None = None
    ) -> "Predictor":
        """Opens a saved run. A damaged one, or one from a newer version, is refused.

        A run holds no code, so give a `model` or a `task` of your own again.
        """
        description, flat_arrays = read_run(Path(folder))
        try:
            return Predictor._from_saved(
                description, unflatten_dict(flat_arrays, sep="/"), model, task
            )
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from error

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
        description: Mapping[str, Any],
        arrays: Mapping[str, Any],
        model: Model | None = None,
        task: Task | None = None,
    ) -> "Predictor":
        """Rebuilds a predictor from what `_to_saved` returned, and a user's own code."""
        if "members" in description:
            members = []
            for index, entry in enumerate(description["members"]):
                predictor = Predictor._from_saved(
                    entry["run"], arrays[f"member{index}"], model, task
                )
                members.append(Member(predictor, entry["weight"], entry["temperature"]))
            thresholds = _as_tuple(description["thresholds"])
            heaviest = members[0].predictor
            return dataclasses.replace(heaviest, members=tuple(members), thresholds=thresholds)

        recipe = recipe_from_table(description["recipe"], model, task)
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

    def _find_typed_sides(self, data: Dataset | jraph.GraphsTuple) -> Sides | None:
        """Returns the sides of a heterogeneous graph's links, which alone are not inferred."""
        if self.types is None or not self.task.can_rank:
            return None
        if getattr(data, "types", None) != self.types:
            return None  # preprocessing will refuse this data
        sides = self._find_sides(data)
        return getattr(self._make_task(sides), "sides", None) or sides

    def _make_task(self, sides: Sides | None) -> Task:
        """Builds the run's task, for a graph whose links run between these `sides`."""
        return make_task(
            self.recipe,
            of=self.of,
            regression=self.regression,
            num_outputs=len(self.class_names or ()),
            directed=self.directed,
            sides=sides,
        )

    def _find_sides(self, data: Dataset | jraph.GraphsTuple | None) -> Sides | None:
        """Finds the two sides in new `data`, or with None in the training graph.

        It returns (the nodes that may be a link's first end, those that may be its second), from
        the types, or else the data set's own sides, or else the edges. It returns None if the run
        had no sides, or if none of those shows two.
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
    """Refuses a pair that does not have a node on each of the two sides, in either order.

    `pairs` is [M, 2], and `sides` holds each side's nodes. `side_names` only words the ValueError.
    """
    on_first = np.isin(pairs, sides[0])
    on_second = np.isin(pairs, sides[1])
    joins = (on_first & on_second[:, ::-1]).any(axis=1)
    if not joins.all():
        pair = pairs[joins.argmin()]
        raise ValueError(f"the pair {pair} does not join {' and '.join(side_names)}")


def _check_finite(outputs: np.ndarray) -> np.ndarray:
    """Returns a model's outputs in float32 or wider, or raises an error if any is not finite."""
    if outputs.itemsize < 4:
        outputs = outputs.astype(np.float32)
    if not np.isfinite(outputs).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    return outputs
