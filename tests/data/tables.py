"""Helpers for the tests that read files."""

from pathlib import Path

from gnnjax import data
from gnnjax.graph._sparse import dense, to_matrix


def read_texts(edges, nodes=None, features=None, formats=None, **options):
    """Writes each to the current folder first."""
    files = {}
    for name, content in {"edges": edges, "nodes": nodes, "features": features}.items():
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
            files[name] = data.File(name, **formats or {})
    return data.read(**files, **options)


def features_of(found):
    return dense(to_matrix(found.graph.nodes))


def edges_of(found):
    ends = zip(found.graph.senders, found.graph.receivers, strict=True)
    return [(found.node_ids[a], found.node_ids[b]) for a, b in ends]


def write(folder, **tables):
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(text)
    return [folder / f"{name}.csv" for name in tables]
