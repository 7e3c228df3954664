"""ACMP with dense matrices, in float64 NumPy and SciPy."""

import numpy as np
import scipy.integrate

from tests.gat.oracle import dense_gat


def matrix(graph, weights):
    dense = np.zeros((len(graph.nodes),) * 2)
    np.add.at(dense, (graph.receivers, graph.senders), weights)
    return dense


def dense_field(graph, x, weights, alpha, delta, beta=0.0, trapping=False):
    """`weights` is an array, or a dict of GAT's weights."""
    if isinstance(weights, dict):
        weights = dense_gat(graph._replace(nodes=x), weights)[1].mean(axis=1)
    interaction = np.einsum("ij,ijd->id", matrix(graph, weights - beta), x[None] - x[:, None])
    return alpha * interaction * ((1 - x**2) ** 2 if trapping else 1) + delta * x * (1 - x**2)


def scipy_solve(field, x0, ts):
    def flat(t, y):
        return field(y.reshape(x0.shape)).ravel()

    options = {"method": "DOP853", "t_eval": ts, "rtol": 1e-12, "atol": 1e-12}
    return scipy.integrate.solve_ivp(flat, (0, ts[-1]), x0.ravel(), **options).y.T.reshape(
        -1, *x0.shape
    )
