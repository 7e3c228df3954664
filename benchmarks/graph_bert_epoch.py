"""Graph-Bert's training: an epoch on Cora beside plain PyTorch, and a mini-batch as N grows."""

from typing import Any

import jax
import numpy as np
import optax
import torch
import torch.nn.functional as F

import gnnjax
from benchmarks import graphs
from benchmarks.harness import Entrant, check_agreement, race, to_torch, torch_entrant
from benchmarks.isolated import timed

EPOCHS_A_CALL = 150


def epoch(rounds: int) -> None:
    cora = gnnjax.data.load("cora")
    recipe = gnnjax.train.recipe("graph-bert", "cora")
    model = gnnjax.nn.GraphBert(cora.num_classes, **recipe.settings)
    context = gnnjax.graph_bert.context(
        cora.graph, size=7, normalization="symmetric", progress=False
    )
    graph, optimizer = (
        gnnjax.graph.sparsify(cora.graph),
        optax.chain(optax.add_decayed_weights(5e-4), optax.adam(0.01)),
    )
    options = {
        "train_mask": cora.train_mask,
        "val_mask": cora.val_mask,
        "inputs": {"context": context},
    }

    def train(epochs: int) -> gnnjax.train.Fit:
        limits = {"epochs": epochs, "patience": None, "progress": False}
        return gnnjax.train.fit(model, graph, cora.labels, optimizer=optimizer, **options, **limits)

    compile_seconds, result = timed(lambda: train(1))
    entrants = [
        Entrant("gnnjax", lambda: train(EPOCHS_A_CALL), compile_seconds, None, EPOCHS_A_CALL)
    ]
    logits = gnnjax.train.predict(model, result.variables, graph, inputs={"context": context})
    results = {"gnnjax": [logits[cora.val_mask]]}
    for name, all_rows in (
        ("PyTorch, [N, K + 1, F]", True),
        ("PyTorch, labelled rows only", False),
    ):
        peer = _Torch(cora, context, result.variables["params"], all_rows)
        results[name] = [peer.logits("val")]
        entrants.append(torch_entrant(name, peer.epoch))
    check_agreement(results, 1e-4)
    race("Graph-Bert epoch on Cora", entrants, rounds)


class _Torch:
    """The authors' architecture. All gathering, Â X and the sinusoids are done ahead."""

    def __init__(
        self, data: gnnjax.data.Dataset, context: Any, params: Any, all_rows: bool
    ) -> None:
        self.p = jax.tree.map(lambda x: to_torch(x).requires_grad_(), params)
        self.optimizer = torch.optim.Adam(
            jax.tree.leaves(self.p), 0.01, weight_decay=5e-4, fused=True
        )
        x, self.parts = data.graph.nodes, {}
        smoothed = np.asarray(gnnjax.graph_bert.residual(data.graph, np.eye(x.shape[1], dtype="f")))
        for part, mask in (("train", data.train_mask), ("val", data.val_mask)):
            rows = np.ones_like(mask) if all_rows else mask
            own = context[rows]
            beyond = gnnjax.graph_bert.position_embedding(own.roles, 32)
            arrays = (
                x[own.node_ids],
                smoothed[rows],
                own.roles,
                beyond,
                own.hops,
                own.mask,
                mask[rows],
            )
            self.parts[part] = (*map(to_torch, arrays), to_torch(data.labels[mask]).long())

    def logits(self, part: str) -> torch.Tensor:
        x, smoothed, roles, beyond, hops, mask, wanted, _ = self.parts[part]
        p, e, training = self.p, self.p["encoder"], part == "train"

        def linear(own: Any, h: torch.Tensor) -> torch.Tensor:
            return F.linear(h, own["kernel"].T, own["bias"])

        def norm(name: str, h: torch.Tensor) -> torch.Tensor:
            return F.layer_norm(h, (32,), e[f"{name}_scale"], e[f"{name}_bias"], 1e-12)

        role = F.embedding(roles.clamp(max=99), e["role_table"])
        h = linear(p["features"], x) + torch.where(
            roles[..., None] < 100, role, e["role_gain"] * beyond
        )
        h = h + e["slot_table"][:8] + F.embedding(hops, e["hop_table"])
        h, residual = (
            F.dropout(norm("input_norm", h), 0.5, training),
            smoothed @ p["token_residual"],
        )
        for name in ("layer0", "layer1"):
            mapped = F.linear(h, e[f"{name}_kernel"].view(32, -1).T, e[f"{name}_bias"].view(-1))
            q, k, v = mapped.view(-1, 8, 3, 2, 16).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None], 0.3 * training)
            mixed = linear(e[f"{name}_output"], mixed.transpose(1, 2).flatten(2))
            h = norm(f"{name}_attention_norm", h + F.dropout(mixed, 0.5, training))
            hidden = linear(e[f"{name}_down"], F.gelu(linear(e[f"{name}_up"], h)))
            h = (
                norm(f"{name}_output_norm", h + F.dropout(hidden, 0.5, training))
                + residual[:, None]
            )
        z = (h * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return (linear(p["classifier"], z) + smoothed @ p["logit_residual"])[wanted]

    def epoch(self) -> float:
        self.optimizer.zero_grad()
        F.cross_entropy(self.logits("train"), self.parts["train"][-1]).backward()
        self.optimizer.step()
        with torch.no_grad():
            return F.cross_entropy(self.logits("val"), self.parts["val"][-1]).item()


def batch(rounds: int) -> None:
    entrants = [_batch_step(num_nodes) for num_nodes in (20_000, 200_000)]
    race("Graph-Bert: cutting a batch of 256 on the host, and its gradient", entrants, rounds)


def _batch_step(num_nodes: int) -> Entrant:
    graph, model = graphs.power_law(num_nodes, 5 * num_nodes), gnnjax.nn.GraphBert(8)
    context = gnnjax.graph_bert.context(graph, size=7, tolerance=1, progress=False)
    sampler, rng = (
        gnnjax.sample.ContextSampler(graph, context, batch_size=256),
        np.random.default_rng(0),
    )
    first = next(sampler.batches())
    variables = jax.jit(model.init)(jax.random.key(0), first.graph, **first.inputs)
    gradient = jax.jit(
        jax.grad(lambda v, b: (model.apply(v, b.graph, **b.inputs).logits ** 2).sum())
    )

    def steps() -> None:
        for _ in range(20):
            jax.block_until_ready(
                gradient(
                    variables, sampler.cut(rng.choice(num_nodes, 256, replace=False), 256, rng)
                )
            )

    steps()
    return Entrant(graphs.describe("power law", graph), steps, repeats=20)
