"""NAGphormer (Chen et al., ICLR 2023) on public splits: python -m benchmarks.nagphormer

It is a user's model over Graph-Bert's equations, trained on plain batches of nodes. It leaves out
the paper's Laplacian eigenvectors. Validation chooses the epoch and the number of hops.
"""

import argparse

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

import gnnjax
from gnnjax import graph_bert, ops

HOPS = (3, 7, 15)
OPTIMIZER = optax.adamw(1e-3, weight_decay=1e-5)


def hop_tokens(graph: jraph.GraphsTuple, hops: int) -> jraph.GraphsTuple:
    """Replaces the features X by the tokens X, Â X, Â² X and so on: [N, hops + 1, F]."""
    weights = ops.gcn_weights(graph)
    loops = ops.gcn_loop_weights(graph)[:, None]
    tokens = [graph.nodes]
    for _ in range(hops):
        tokens.append(ops.propagate(graph, tokens[-1], weights) + loops * tokens[-1])
    return graph._replace(nodes=np.stack(tokens, axis=1))


class NAGphormer(nn.Module):
    """One pre-norm Transformer layer over each node's hop tokens, and attention over the hops."""

    num_classes: int
    width: int = 64
    heads: int = 8
    dropout: float = 0.1

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple, train: bool = False) -> jax.Array:
        """Returns the logits [N, num_classes] for tokens [N, hops + 1, F] in `graph.nodes`."""
        drop = nn.Dropout(self.dropout, deterministic=not train)
        tokens = nn.Dense(self.width)(graph.nodes)
        shape = (self.width, 3, self.heads, self.width // self.heads)
        kernel = self.param("kernel", nn.initializers.normal(0.02), shape)
        mask = jnp.ones(tokens.shape[:2], bool)
        attended = graph_bert.self_attention(nn.LayerNorm()(tokens), mask, kernel)
        tokens += drop(nn.Dense(self.width)(attended.reshape(tokens.shape)))
        hidden = nn.gelu(nn.Dense(2 * self.width)(nn.LayerNorm()(tokens)))
        tokens = nn.LayerNorm()(tokens + drop(nn.Dense(self.width)(hidden)))

        own, hops = tokens[:, :1], tokens[:, 1:]
        pairs = jnp.concatenate([jnp.broadcast_to(own, hops.shape), hops], axis=-1)
        shares = nn.softmax(nn.Dense(1)(pairs), axis=1)
        return nn.Dense(self.num_classes)(own[:, 0] + (shares * hops).sum(axis=1))


def report(name: str, runs: int) -> None:
    """Trains `runs` models for each of `HOPS`, and tests only those of the best on validation."""
    data = gnnjax.data.load(name)
    model = NAGphormer(data.num_classes)
    options = {"train_mask": data.train_mask, "val_mask": data.val_mask, "optimizer": OPTIMIZER}
    options |= {"epochs": 100, "patience": 20, "progress": False}
    trials = []
    for hops in HOPS:
        sampler = gnnjax.sample.NodeSampler(hop_tokens(data.graph, hops), batch_size=64)
        fits = [
            gnnjax.train.fit(model, sampler, data.labels, seed=seed, **options)
            for seed in range(runs)
        ]
        validation = 100 * np.mean([max(fit.history["val_score"]) for fit in fits])
        print(f"{name}, {hops} hops: validation {validation:.1f}", flush=True)
        trials.append((validation, hops, sampler, fits))

    _, hops, sampler, fits = max(trials, key=lambda trial: trial[0])
    scores = []
    for fit in fits:
        logits = gnnjax.train.predict(model, fit.variables, sampler)
        scores.append(100 * float(gnnjax.train.accuracy(logits, data.labels, mask=data.test_mask)))
    summary = f"{np.mean(scores):.1f} ± {np.std(scores):.1f}"
    print(f"{name}, {hops} hops: test {summary}, from {np.round(scores, 1)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nagphormer", description=__doc__)
    parser.add_argument("names", nargs="*", default=["cora", "pubmed"], help="data sets")
    parser.add_argument("--runs", type=int, default=3, help="seeds for each number of hops")
    arguments = parser.parse_args()
    for dataset_name in arguments.names:
        report(dataset_name, arguments.runs)
