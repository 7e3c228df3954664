"""A linear model, which compiles at once, and data sets with no edges for it."""

import flax.linen as nn
import numpy as np

import gnnjax
from gnnjax import ops, train


class Linear(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, graph):
        kernel = self.param(
            "kernel", nn.initializers.zeros, (graph.nodes.shape[1], self.num_classes)
        )
        return ops.project(graph.nodes, kernel) + self.param(
            "bias", nn.initializers.zeros, (1, self.num_classes)
        )


LINEAR = train.Recipe(Linear, standardize_features=True, learning_rate=0.05, epochs=150)


def dataset(nodes, labels):
    none = np.zeros(len(labels), bool)
    return gnnjax.data.split(
        gnnjax.data.Dataset(gnnjax.make_graph(nodes, [], []), np.int32(labels), *[none] * 3)
    )
