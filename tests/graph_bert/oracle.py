"""Graph-Bert in dense float64 NumPy, straight from its equations."""

import numpy as np
import scipy.special


def adjacency(graph):
    count = graph.nodes.shape[0]
    matrix = np.zeros((count, count))
    weights = 1.0 if graph.edges is None else np.float64(graph.edges)
    np.add.at(matrix, (graph.receivers, graph.senders), weights)
    return matrix


def intimacy(graph, normalization, teleport=0.15):
    a = adjacency(graph)
    sent, received = (np.where(total > 0, total, 1) for total in (a.sum(0), a.sum(1)))
    a = a / sent if normalization == "column" else a / np.sqrt(np.outer(received, sent))
    return teleport * np.linalg.inv(np.eye(len(a)) - (1 - teleport) * a)


def a_hat(graph):
    a = adjacency(graph)
    np.fill_diagonal(a, 1)
    return a / np.sqrt(np.outer(a.sum(1), a.sum(1)))


def sinusoid(position, width):
    pairs = np.arange(width // 2)
    out = np.empty(width)
    out[0::2] = np.sin(position / 10000 ** (2 * pairs / width))
    out[1::2] = np.cos(position / 10000 ** ((2 * pairs + 1) / width))
    return out


def recovery(target, z):
    unit = z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-30)
    return ((target - unit @ unit.T) ** 2).mean()


def network(model, params, graph, context, key_bias=None, attention=None):
    """Tokens, z and logits, one target at a time and without its masked slots.

    `key_bias` [B, H, T] is added to each key's scores. `attention` [depth, B, H, T, T] is filled.
    """
    x, p = np.float64(graph.nodes), params["encoder"]
    smoothed = {"none": 0 * x, "raw": x, "graph_raw": a_hat(graph) @ x}[model.residual]

    def linear(own, rows):
        return rows @ own["kernel"] + own["bias"]

    def norm(name, rows):
        rows = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)
        return rows * p[f"{name}_scale"] + p[f"{name}_bias"]

    def embed(name, position):
        if model.positions == "sinusoid":
            return sinusoid(position, model.width)
        if position < 100:
            return p[f"{name}_table"][position]
        return p[f"{name}_gain"] * sinusoid(position, model.width)

    def layer(index, row, h):
        name, count = f"layer{index}", len(h)
        mapped = np.einsum("tf,fqhd->qhtd", h, p[f"{name}_kernel"])
        mapped += p[f"{name}_bias"][:, :, None] if model.layer == "bert" else 0
        q, k, v = mapped
        scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[2])
        scores += 0 if key_bias is None else key_bias[row, :, None, :count]
        weights = scipy.special.softmax(scores, axis=2)
        if attention is not None:
            attention[index, row, :, :count, :count] = weights
        heads = weights @ v
        if model.layer == "paper":
            return np.hstack(heads)
        h = norm(f"{name}_attention_norm", h + linear(p[f"{name}_output"], np.hstack(heads)))
        up = linear(p[f"{name}_up"], h)
        down = linear(p[f"{name}_down"], up * scipy.special.ndtr(up))
        return norm(f"{name}_output_norm", h + down)

    tokens, z = np.zeros((*context.mask.shape, model.width)), []
    for row, mask in enumerate(context.mask):
        ids = context.node_ids[row, mask]
        h = np.zeros((len(ids), model.width))
        h += linear(params["features"], x[ids]) if "features" in model.embeddings else 0
        places = {"role": context.roles[row], "slot": range(len(ids)), "hop": context.hops[row]}
        for name in set(places) & set(model.embeddings):
            h += [embed(name, int(position)) for position in places[name][: len(ids)]]
        h = norm("input_norm", h) if model.layer == "bert" else h
        for index in range(model.depth):
            h = layer(index, row, h)
            h += smoothed[ids[0]] @ params["token_residual"] if model.residual != "none" else 0
        tokens[row, mask] = h
        z.append(h.mean(0))
    logits = linear(params["classifier"], np.array(z))
    if model.logit_residual and model.residual != "none":
        logits += smoothed[context.node_ids[:, 0]] @ params["logit_residual"]
    return tokens, np.array(z), logits
