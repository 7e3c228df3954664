"""Matplotlib plots of learning curves, attention weights, embeddings and ODE solutions.

They require the `plot` extra. Each function draws on the axes `ax`, or on a new figure, and returns
the axes. Save the result with `ax.figure.savefig(path)`.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_array, check_choice, check_count
from gnnjax._extras import need
from gnnjax.gat import Attention
from gnnjax.graph._check import as_nodes, check, count_nodes, ends_of
from gnnjax.graph_bert import Context
from gnnjax.train import Fit

__all__ = [
    "attention",
    "context",
    "context_attention",
    "curves",
    "embeddings",
    "energy",
    "pretraining",
    "study",
    "wells",
]

# Okabe and Ito's palette, for colour-blind readers. Markers and dashes repeat what colours say.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
_MARKERS = "os^DvPX<>"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_GREY = "#999999"
_METRIC_LABELS = {
    "train_loss": "training loss",
    "val_loss": "validation loss",
    "val_score": "validation score",
}


def curves(
    fits: Sequence[Fit] | Mapping[str, Sequence[Fit]], *, figure: str = "val_score", ax: Any = None
) -> Any:
    """Plots learning curves: the mean of a metric over runs by epoch, with a band for its range.

    Args:
        fits: A list of results of `train.fit`, or a dict of such lists to compare by name. A run
            that stopped early is left out of the later epochs.
        figure: The metric to plot, as a key of `Fit.history`, such as `"train_loss"`, `"val_loss"`
            or `"val_score"`.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    groups = fits if isinstance(fits, Mapping) else {"": fits}
    ax = _axes(ax)
    for index, (name, runs) in enumerate(groups.items()):
        if isinstance(runs, Fit) or len(runs) == 0:
            raise ValueError("fits must be a list of at least one Fit")
        check_choice("figure", figure, runs[0].history)
        rows = itertools.zip_longest(*(run.history[figure] for run in runs), fillvalue=np.nan)
        values = np.array(list(rows))
        label = name
        if len(runs) > 1:
            summary = f"mean and range of {len(runs)} runs"
            label = f"{name}: {summary}" if name else summary
        (line,) = ax.plot(np.nanmean(values, axis=1), label=_text(label), **_line(index))
        band = (np.nanmin(values, axis=1), np.nanmax(values, axis=1))
        ax.fill_between(range(len(values)), *band, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.locator_params(axis="x", integer=True)
    return _finish(ax, "epoch", _METRIC_LABELS.get(figure, figure))


def pretraining(history: Mapping[str, Tensor], *, ax: Any = None) -> Any:
    """Plots the loss of each pre-training stage by epoch, on a log scale.

    Args:
        history: The `history` of a result of `train.run_pretraining` or `train.pretrain`.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    losses = {name: values for name, values in history.items() if name.endswith("_loss")}
    stages = {k: v for k, v in losses.items() if k not in _METRIC_LABELS} or losses
    if not stages:
        raise ValueError(f"history must hold a loss, but it has only {list(history)}")
    ax = _axes(ax)
    for index, (name, values) in enumerate(stages.items()):
        ax.plot(np.asarray(values), label=_text(name.removesuffix("_loss")), **_line(index))
    ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    return _finish(ax, "epoch of the stage", "loss")


def study(scores: Mapping[str, Sequence[float]], *, metric: str = "score", ax: Any = None) -> Any:
    """Plots the mean and the range of the scores of each configuration in a study.

    Args:
        scores: A dict from each configuration's label, as in `studies.recipes`, to the scores of
            its runs. If all labels have the form `"NAME hyperparameter=number"` for one
            hyperparameter, each name is drawn as a line over its values.
        metric: The label of the scores' axis.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    if not scores or not all(np.ndim(runs) == 1 and len(runs) for runs in scores.values()):
        raise ValueError("scores must give each label a list of at least one score")
    means, lows, highs = np.array([(np.mean(x), min(x), max(x)) for x in scores.values()]).T
    errors, ax = np.maximum([means - lows, highs - means], 0), _axes(ax)
    found = [re.fullmatch(r"([^=]*?) ?(\w+)=(\d+\.?\d*)", label) for label in scores]
    parts = [match.groups() for match in found if match]
    if len(parts) < len(scores) or len({setting for _, setting, _ in parts}) > 1:
        ax.errorbar(means, -np.arange(len(scores)), xerr=errors, fmt="o", color=_COLOURS[0])
        ax.set_yticks(-np.arange(len(scores)), [_text(label) for label in scores])
        return _finish(ax, metric, "")
    names, settings, numbers = map(np.array, zip(*parts, strict=True))
    for index, name in enumerate(dict.fromkeys(names)):
        own, style = names == name, _line(index) | {"marker": _MARKERS[index % len(_MARKERS)]}
        x = numbers[own].astype(float)
        ax.errorbar(x, means[own], errors[:, own], label=_text(name), capsize=2, **style)
    return _finish(ax, settings[0], metric)


def attention(
    graph: jraph.GraphsTuple,
    weights: Attention,
    node: int,
    *,
    head: int | None = None,
    labels: Tensor | None = None,
    most: int = 16,
    ax: Any = None,
) -> Any:
    """Draws a node and its in-neighbours, with the GAT attention weight on each edge.

    Args:
        graph: The graph that the weights were computed on.
        weights: The attention weights, from `gat.attention` or as a `gnnjax.nn.GATLayer` sows them.
        node: The index of the node whose incoming edges are drawn.
        head: The attention head to show. The default is the mean over all heads.
        labels: Optional integer class labels `[N]`, by which the nodes are coloured.
        most: The maximum number of edges to draw. Those with the largest weights are kept.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    check(graph)
    check_count("most", most)
    (node,), (senders, receivers) = as_nodes("node", [node], count_nodes(graph)), ends_of(graph)
    check_array("weights.edges", weights.edges, "floating-point", E=len(senders), H=None)
    if head not in (None, *range(weights.edges.shape[1])):
        raise ValueError(f"head must be below {weights.edges.shape[1]}, got {head}")
    heads = slice(None) if head is None else [head]
    edges, loops = (
        np.asarray(x, np.float32)[:, heads].mean(axis=1) for x in (weights.edges, weights.loops)
    )
    incoming = np.flatnonzero((receivers == node) & (senders != node))
    own = loops[node] + edges[(receivers == node) & (senders == node)].sum()
    shown = incoming[np.argsort(-edges[incoming], kind="stable")[:most]]
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(shown)) / max(1, len(shown))
    places, ax = np.stack([np.cos(angles), np.sin(angles)], axis=1), _axes(ax)
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for place, edge in zip(places, shown, strict=True):
        width = 0.5 + 4 * edges[edge] / max(edges[shown].max(), 1e-12)
        arrow = {
            "arrowstyle": "-|>",
            "linewidth": width,
            "color": _GREY,
            "shrinkA": 10,
            "shrinkB": 16,
        }
        ax.annotate("", (0, 0), place, arrowprops=arrow)
        ax.text(*0.62 * place, f"{edges[edge]:.2f}", ha="center", va="center", bbox=box)
        ax.text(*1.2 * place, str(senders[edge]), ha="center", va="center")
    classes = None if labels is None else np.asarray(labels)[[node, *senders[shown]]]
    _scatter(ax, np.vstack([[0, 0], places]), classes, None, size=160)
    part = "" if len(shown) == len(incoming) else f"; {len(shown)} of {len(incoming)} edges"
    title = f"Attention of node {node} ({own:.2f} on itself{part})"
    ax.set(xlim=(-1.35, 1.35), ylim=(-1.35, 1.35), aspect="equal", title=title)
    ax.set_axis_off()
    return _finish(ax, "", "", outside=True)


def embeddings(
    rows: Tensor,
    labels: Tensor | None = None,
    *,
    class_names: Sequence[Any] | None = None,
    method: str = "tsne",
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """Draws a scatter plot of embeddings, reduced to two dimensions by t-SNE or PCA.

    Args:
        rows: The embeddings `[N, D]`, such as those from `train.embed`. If `D` is 2, they are
            plotted as they are.
        labels: Optional integer class labels `[N]`, by which the points are coloured. A negative
            label means unlabelled.
        class_names: Optional names of the classes, for the legend.
        method: `"tsne"` or `"pca"`.
        seed: The random seed of the dimensionality reduction.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    check_array("rows", rows, "floating-point", N=None, D=None)
    check_choice("method", method, ("tsne", "pca"))
    points, name = np.asarray(rows, np.float32), "dimension"
    if points.shape[1] < 2:
        raise ValueError(f"rows must have at least two columns, got {points.shape[1]}")
    if points.shape[1] > 2 and method == "pca":
        reducer, name = (
            need("sklearn.decomposition", "plot").PCA(2, random_state=seed),
            "principal component",
        )
        points = reducer.fit_transform(points)
    elif points.shape[1] > 2:
        options = {"perplexity": min(30, (len(points) - 1) / 3), "random_state": seed}
        points, name = (
            need("sklearn.manifold", "plot").TSNE(**options).fit_transform(points),
            "t-SNE",
        )
    _scatter(ax := _axes(ax), points, labels, class_names, size=10)
    return _finish(ax, f"{name} 1", f"{name} 2", outside=True, markerscale=2)


def context(context: Context, row: int, *, labels: Tensor | None = None, ax: Any = None) -> Any:
    """Plots one Graph-Bert context: each node's score and its distance from the target.

    The score is personalised PageRank, which the paper calls intimacy.

    Args:
        context: A context from `graph_bert.context`.
        row: The row of the context to plot. If the context covers all nodes, this is the target's
            index.
        labels: Optional integer class labels `[N]`, by which the nodes are coloured.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    (row,) = as_nodes("row", [row], len(context.node_ids))
    mask = np.asarray(context.mask)[row]
    nodes, scores, hops = (
        np.asarray(x)[row][mask] for x in (context.node_ids, context.scores, context.hops)
    )
    slots, ax = np.arange(len(nodes)), _axes(ax)
    ax.vlines(slots, 0, scores, color=_GREY, zorder=1)
    classes = None if labels is None else np.asarray(labels)[nodes]
    _scatter(ax, np.stack([slots, scores], axis=1), classes, None, size=90)
    steps = ["target", *(f"{hop} hop{'s' * int(hop > 1)}" for hop in hops[1:])]
    ax.set_xticks(slots, [f"{node}\n{step}" for node, step in zip(nodes, steps, strict=True)])
    ax.set(ylim=(0, None), title=f"Context of node {nodes[0]}")
    return _finish(ax, "node", "personalised PageRank (intimacy)", outside=True)


def context_attention(
    context: Context, weights: Tensor, row: int, *, head: int | None = None, ax: Any = None
) -> Any:
    """Draws a heat map of the attention weights within one Graph-Bert context.

    Args:
        context: The context that the weights were computed on. Masked slots are not drawn.
        weights: The attention weights `[B, heads, K + 1, K + 1]`, from `graph_bert.attention` or as
            `gnnjax.nn.GraphBert` sows them.
        row: The row of the context to plot.
        head: The attention head to show. The default is the mean over all heads.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    num_rows, slots = context.node_ids.shape
    check_array("weights", weights, "floating-point", B=num_rows, H=None, query=slots, key=slots)
    (row,) = as_nodes("row", [row], num_rows)
    if head not in (None, *range(weights.shape[1])):
        raise ValueError(f"head must be below {weights.shape[1]}, got {head}")
    by_head = np.asarray(weights[row], np.float32)
    matrix = by_head.mean(axis=0) if head is None else by_head[head]
    mask = np.asarray(context.mask)[row]
    nodes = np.asarray(context.node_ids)[row]

    ax = _axes(ax)
    image = ax.imshow(matrix[mask][:, mask], vmin=0, cmap="Blues")
    ax.figure.colorbar(image, ax=ax, label="attention weight")
    ax.set_xticks(range(mask.sum()), nodes[mask])
    ax.set_yticks(range(mask.sum()), nodes[mask])
    ax.set_title(f"Attention in the context of node {nodes[0]}")
    return _finish(ax, "node attended to (key)", "attending node (query)")


def energy(energies: Mapping[str, Tensor], *, times: Tensor | None = None, ax: Any = None) -> Any:
    """Plots each model's Dirichlet energy against depth or time, on a log scale.

    Args:
        energies: A dict from each model's name to its energies, as `studies.energy` returns.
        times: The depth or time of each value. The default is 0, 1, 2 and so on.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    ax = _axes(ax)
    for index, (name, values) in enumerate(energies.items()):
        steps = np.arange(len(values)) if times is None else times
        ax.plot(steps, np.asarray(values), label=_text(name), **_line(index))
    ax.set_yscale("log", nonpositive="clip")
    return _finish(ax, "layers or time", "Dirichlet energy")


def wells(solution: Any, *, channel: int = 0, labels: Tensor | None = None, ax: Any = None) -> Any:
    """Plots one channel of every node's state over time, with the double well's minima at ±1.

    Args:
        solution: A solution with states at several times, from `acmp.solve` with `ts` or from a
            module's `trajectory` method.
        channel: The index of the channel to plot.
        labels: Optional integer class labels `[N]`, by which the lines are coloured.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    states, times = np.asarray(solution.ys, np.float32), np.asarray(solution.ts)
    if len(times) < 2 or channel not in range(states.shape[2]):
        raise ValueError(
            "solution must hold states at several times (pass ts to the solver), and channel must "
            f"be below {states.shape[2]}"
        )
    classes, ax = (
        np.zeros(states.shape[1], int) if labels is None else np.asarray(labels),
        _axes(ax),
    )
    check_array("labels", classes, "integer", N=states.shape[1])
    for label in np.unique(classes):
        lines = ax.plot(
            times, states[:, classes == label, channel], alpha=0.6, linewidth=0.8, **_line(label)
        )
        if labels is not None:
            lines[0].set_label(_name(label, None))
    for well in (-1, 1):
        ax.axhline(well, color="black", linewidth=0.8, linestyle=":")
    return _finish(ax, "time", f"channel {channel} (the wells are at ±1)")


def _axes(ax: Any) -> Any:
    return need("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def _line(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def _scatter(ax: Any, points: np.ndarray, labels: Any, names: Any, size: int) -> None:
    if labels is None:
        ax.scatter(*points.T, s=size, color=_COLOURS[0], zorder=3)
        return
    check_array("labels", labels := np.asarray(labels), "integer", N=len(points))
    for label in np.unique(labels):
        colour = _GREY if label < 0 else _COLOURS[label % len(_COLOURS)]
        style = {"color": colour, "marker": _MARKERS[label % len(_MARKERS)], "linewidths": 0}
        ax.scatter(*points[labels == label].T, s=size, label=_name(label, names), zorder=3, **style)


def _name(label: int, names: Sequence[Any] | None) -> str:
    return "no label" if label < 0 else f"class {label}" if names is None else _text(names[label])


def _text(name: Any) -> str:
    """Matplotlib reads $...$ as mathematics, and hides a label that starts with an underscore."""
    text = str(name).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def _finish(ax: Any, x: str, y: str, outside: bool = False, **legend: Any) -> Any:
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[0]:
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if outside else {}
        ax.legend(frameon=False, **place, **legend)
    return ax
