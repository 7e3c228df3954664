"""Giving a run a pre-trained encoder: from a saved run, from the recipe's own stages, or both."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax.data import Dataset
from gnnjax.graph._rows import select_graphs
from gnnjax.train._engine import Fit, Job, Variables, digest
from gnnjax.train._preprocess import (
    Preprocessed,
    count_features,
    make_context_inputs,
    mask_training_graphs,
)
from gnnjax.train._pretraining import list_carried_parts, pretrain, transfer
from gnnjax.train._recipes import Recipe, make_model, make_preprocess_options
from gnnjax.train._runs.leaks import check_held_out_is_unseen
from gnnjax.train._saved.folder import get_checkpoint_path
from gnnjax.train._saved.predictor import Predictor


@dataclasses.dataclass(frozen=True)
class Pretrainer:
    """Runs recipes' stages of pre-training. Its fields are as in `Planner`."""

    progress: bool
    mesh: Mesh | None
    out: Path | None
    check: bool

    def add_encoder(
        self,
        job: Job,
        recipe: Recipe,
        dataset: Dataset,
        data: Preprocessed,
        pretrained: Predictor | None,
    ) -> Job:
        """Returns the job with the variables to fine-tune, if anything is pre-trained."""
        if pretrained is None and not recipe.pretrain:
            if recipe.frozen:
                raise ValueError(
                    "frozen needs an encoder to freeze; set pretrain, or give a pre-trained run"
                )
            return job
        if not recipe._hooks.encoder_parts:
            raise ValueError(
                "a pre-trained run is for graph-bert, or a module whose training_hooks name its "
                "encoder_parts"
            )

        model = make_model(recipe, job.objective.task, dataset.num_classes)
        carry_over = functools.partial(
            transfer, model, graph=data.graph, context=data.inputs["context"], seed=job.seed
        )
        variables: Variables = {}
        same_features = True
        if pretrained is not None:
            same_features = has_same_features(pretrained, recipe, dataset)
            check_held_out_is_unseen(pretrained.seen, dataset, same_features)
            variables = carry_over(pretrained.variables, same_features=same_features)
        if recipe.pretrain:
            result = self.run_stages(recipe, dataset, data, job.seed, variables or None)
            variables = carry_over(result.variables)

        frozen = []
        if recipe.frozen:
            carried = list_carried_parts(recipe._hooks, same_features)
            frozen = [name for name in carried if name in variables["params"]]
        return dataclasses.replace(job, variables=variables, frozen=frozen)

    def run_stages(
        self,
        recipe: Recipe,
        dataset: Dataset,
        data: Preprocessed,
        seed: int,
        variables: Variables | None,
    ) -> Fit:
        """Runs the recipe's stages of pre-training in turn, on the graphs that training reads."""
        graph = data.graph
        inputs = data.inputs
        is_training = mask_training_graphs(dataset)
        if not is_training.all():
            graph = select_graphs(graph, is_training)
            inputs = make_context_inputs(make_preprocess_options(recipe), graph, self.progress)
        batch_size = recipe.pretrain_batch_size or recipe.batch_size

        losses: dict[str, list[float]] = {}
        for index, stage in enumerate(recipe.pretrain):
            checkpoint = None
            if self.out is not None:
                identity = digest((recipe, seed, graph, index, variables))
                checkpoint = get_checkpoint_path(self.out, identity)
            result = pretrain(
                recipe.module(None),
                graph,
                inputs["context"],
                optimizer=_make_adam(recipe.pretrain_learning_rate, recipe.pretrain_weight_decay),
                tasks=("attributes", "structure") if stage == "both" else (stage,),
                target=recipe.recovery_target,
                squared=recipe.squared_reconstruction,
                epochs=recipe.pretrain_epochs,
                batch_size=batch_size,
                seed=seed,
                variables=variables,
                mesh=self.mesh if batch_size else None,  # a mesh splits only mini-batches here
                checkpoint=checkpoint,
                progress=self.progress,
                check=self.check,
            )
            variables = jax.device_get(result.variables)
            for name in ("train_loss", f"{stage}_loss"):
                losses.setdefault(name, []).extend(result.history["train_loss"])

        assert variables is not None
        history = {name: np.array(values, np.float32) for name, values in losses.items()}
        return Fit(variables, history, best_epoch=len(history["train_loss"]) - 1)


def has_same_features(pretrained: Predictor, recipe: Recipe, dataset: Dataset) -> bool:
    """Tells whether a recipe on a data set gives the features that a pre-trained run had."""
    if pretrained.num_features != count_features(dataset.graph):
        return False
    if pretrained.schema != dataset.schema:
        return False
    if recipe.label_hops:
        return False  # the pre-trained run's views would bring the labels of its own split
    encodings = ["eigenvectors", "walk_steps", "identities"]
    encodings += ["structure", "smoothing_hops", "components", "label_hops", "keep_features"]
    if recipe.eigenvectors or recipe.walk_steps or recipe.structure or recipe.smoothing_hops:
        encodings.append("keep_edges")  # without edges, those say something else
    return all(getattr(recipe, name) == getattr(pretrained.recipe, name) for name in encodings)


@functools.cache  # the same object again, so that stages and runs share one compiled program
def _make_adam(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    """Builds Adam with the weight decay added to the gradient, which is not AdamW."""
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))
