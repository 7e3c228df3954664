"""Random graphs, written by each format's own library, read back equal."""

import argparse
import bz2
import gzip
import io
import lzma
import sys
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io

from gnnjax import convert, data
from gnnjax.cli import _sources
from gnnjax.cli._data_flags import add_data_flags
from tests.data.tables import edges_of, features_of, read_texts

seeds = pytest.mark.parametrize("seed", range(4))
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": pd.DataFrame.to_csv,
    "csv.zst": lambda frame, path: Path(path).write_bytes(zstd(frame.to_csv(index=False).encode())),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "feather": pd.DataFrame.to_feather,
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def drawn(seed, names=lambda i: f"n{i}"):
    """Directed for an odd seed. It has a loop, and its last node has no edge."""
    rng, count = np.random.default_rng(seed), 6 + 3 * seed
    graph = nx.gnm_random_graph(count - 1, 2 * count - 4, seed=seed, directed=bool(seed % 2))
    graph.add_edge(0, 0)
    graph.add_node(count - 1)
    for _, about in graph.nodes(data=True):
        about |= {"size": float(rng.integers(-40, 40) / 8), "kind": str(rng.choice(["a", "é b"]))}
    for *_, about in graph.edges(data=True):
        about["weight"] = float(rng.integers(1, 20) / 4)
    return nx.relabel_nodes(graph, names)


def assert_edges(found, graph):
    order = [type(next(iter(graph)))(name) for name in found.node_ids]
    expected = nx.to_numpy_array(graph, order)
    assert (convert.to_adjacency(found.graph).toarray() == expected).all()
    assert len(found.graph.senders) == np.count_nonzero(expected)


def assert_equal(found, graph):
    assert_edges(found, graph)
    assert found.node_ids == tuple(map(str, graph))
    assert features_of(found).tolist() == [[size] for _, size in graph.nodes(data="size")]
    assert [found.class_names[c] for c in found.labels] == [k for _, k in graph.nodes(data="kind")]


def node_frame(graph):
    return pd.DataFrame([{"id": key, **about} for key, about in graph.nodes(data=True)])


@seeds
@pytest.mark.parametrize("suffix", WRITERS)
def test_tables(suffix, seed):
    graph = drawn(
        seed, [lambda i: f"00{i}", lambda i: f"Zoë {i}", int, lambda i: str(2**70 + i)][seed]
    )
    WRITERS[suffix](nx.to_pandas_edgelist(graph), f"e.{suffix}")
    WRITERS[suffix](node_frame(graph), f"n.{suffix}")
    found = data.read(f"e.{suffix}", f"n.{suffix}", label="kind", directed=graph.is_directed())
    assert_equal(found, graph)


@seeds
@pytest.mark.parametrize("kind", ["graphml", "gml", "gexf", "pajek"])
def test_a_graphs_own_file(kind, seed):
    graph = drawn(seed, [int, lambda i: f"Zoë {i}"][seed // 2])
    written = graph.copy()
    for _, about in written.nodes(data=True) if kind == "pajek" else ():
        about["size"] = str(about["size"])  # its writer drops all but text
    getattr(nx, f"write_{kind}")(written, path := "graph.gz" if seed == 3 else "graph")
    assert_equal(data.read(path, label="kind"), graph)
    add_data_flags(parser := argparse.ArgumentParser())
    (found,) = _sources.load(parser.parse_args(["--edges", path, "--label", "kind"]))
    assert_equal(found, graph)


@pytest.mark.parametrize("kind", ["graphml", "gml", "gexf"])
def test_a_label_named_label_and_a_schema(kind):
    graph = nx.MultiDiGraph([("a", "b"), ("a", "b"), ("b", "c")])
    nx.set_node_attributes(graph, {"a": "x", "b": "y", "c": "x"}, "label")
    nx.set_node_attributes(graph, {"a": "Ulm", "b": "Bonn"}, "town")
    getattr(nx, f"write_{kind}")(graph, "graph")
    if kind == "gml":  # its writer puts the names there
        text = Path("graph").read_text()
        Path("graph").write_text(
            text.replace('"a"', '"x"').replace('"b"', '"y"').replace('"c"', '"x"')
        )
    found = data.read("graph", label="label")
    assert (found.labels.tolist(), found.graph.senders.tolist()) == ([0, 1, 0], [0, 0, 1])
    again = data.read("graph", schema=found.schema)
    assert features_of(again).tolist() == features_of(found).tolist() == [[0, 1], [1, 0], [0, 0]]
    assert len(data.read("graph", directed=False).graph.senders) == 4


@seeds
@pytest.mark.parametrize("delimiter", " ,\t")
def test_networkxs_edge_lists(seed, delimiter):
    graph = drawn(seed, int if delimiter == " " else "New York {}".format)
    for *_, about in graph.edges(data=True):
        about |= {"weight": np.float64(about["weight"]), "color": "#f00, or 'red'"}
    nx.write_edgelist(graph, "edges", delimiter=delimiter)
    assert_edges(data.read("edges", directed=graph.is_directed()), graph)


@seeds
@pytest.mark.parametrize("dense", [False, True])
def test_matrix_market(seed, dense):
    graph = drawn(seed, lambda i: i + 1)
    matrix = nx.to_scipy_sparse_array(graph)
    scipy.io.mmwrite("a.mtx", matrix.toarray() if dense else matrix, comment="made here")
    found = data.read("a.mtx", directed=True)
    assert (found.node_ids, len(found.graph.senders)) == (tuple(map(str, graph)), matrix.nnz)
    assert_edges(found, graph)
    for names in (lambda i: i - 1, lambda i: i, lambda i: f"n{i}"):
        node_frame(named := nx.relabel_nodes(graph, names)).to_csv("n.csv", index=False)
        assert_equal(data.read("a.mtx", "n.csv", label="kind", directed=bool(seed % 2)), named)
    assert (features_of(data.read("a.mtx", features="a.mtx", directed=True)) == matrix).all()


@seeds
def test_konect(seed):
    graph = drawn(seed, lambda i: i + 1)
    rows = "".join(f"{a}\t{b} {w} 1700000000\n" for a, b, w in graph.edges(data="weight"))
    sizes = f"{len(graph.edges)} {len(graph)} {len(graph)}"
    text = f"% {'asym' if seed % 2 else 'sym'} posweighted\n% {sizes}\n{rows}"
    assert_edges(read_texts(text, directed=True), graph)


def test_the_sides_of_a_bipartite_konect_file_stay_apart():
    found = read_texts("% bip unweighted\n1 1\n2 1\n", directed=True)
    assert edges_of(found) == [("left 1", "right 1"), ("left 2", "right 1")]


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, lambda x: bz2.compress(x, 1), zstd])
def test_compressed_whatever_the_name(pack):
    assert read_texts(pack(b"1,2\n") + pack(b"2,3\n")).node_ids == ("1", "2", "3")
    with pytest.raises(ValueError, match="limit of 99 bytes"):
        read_texts(pack(b"1,2\n" * 99), formats={"max_bytes": 99})
    with pytest.raises(ValueError, match="cut-off archive"):
        read_texts(pack(b"1,2\n" * 99)[:-5])


def test_a_workbook_with_a_sheet_for_each_table():
    graph = drawn(0)
    with pd.ExcelWriter("g.xlsx") as book:
        node_frame(graph).to_excel(book, sheet_name="Nodes", index=False)
        nx.to_pandas_edgelist(graph).to_excel(book, sheet_name="Links", index=False)
    for edges in ("g.xlsx", data.File("g.xlsx", sheet="links")):
        assert_equal(data.read(edges, "g.xlsx", label="kind"), graph)
    with pytest.raises(ValueError, match="no sheet 'edges', only 'Nodes', 'Links'"):
        data.read(data.File("g.xlsx", sheet="edges"))


def workbook(cells, change=lambda xml: xml):
    book, plain, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for place, value in cells.items():
        book.active[place] = value
    book.save(plain)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
    return changed.getvalue()


def feather(frame):
    frame.to_feather(buffer := io.BytesIO(), compression="zstd")
    return buffer.getvalue()


ENTITY = '<!DOCTYPE x [<!ENTITY a "aaaa">]>'
MATRIX = "%%MatrixMarket matrix coordinate real general\n"
FAULTS = {
    "declares XML entities": [
        f"{ENTITY}<graphml><graph>&a;</graph></graphml>",
        f"{ENTITY}<gexf><graph>&a;</graph></gexf>".encode("utf-16"),
        workbook({"A1": 1}, lambda xml: ENTITY.encode() + xml),
    ],
    "more than the limit": [
        workbook({"A1": 1, "XFD1048576": 2}),
        feather(pd.DataFrame({"u": np.zeros(10**6, int), "v": 0})),
    ],
    "damaged or unsupported GraphML": ["<graphml><graph>"],
    "several graphs": ["<graphml><graph/><graph ></graph><graph ></graph></graphml>"],
    "neither GraphML nor GEXF": ['<?xml version="1.0"?><rows/>'],
    "damaged or unsupported GML": ["graph [ node [ id 0 ] edge [ source 0 target 7 ] ]"],
    "does not join two of its vertices": ["*Vertices 2\n*Edges\n0 1\n", "*Vertices 2\n*Arcs\n1\n"],
    "dynamic KONECT": ["% sym dynamic\n1 2 -1 7\n"],
    "line 3 holds a value of another type": [
        MATRIX.replace("real", "integer") + "3 3 1\n1 2 7.5\n",
        MATRIX + "3 3 1\n1 2 7,5\n",
    ],
    "does not hold 9,000,000,000 real": [MATRIX + "3 3 9000000000\n1 2 1\n"],
    "90,000,000,000 nodes .* GB": [MATRIX + "90000000000 90000000000 1\n1 2 1\n"],
    "damaged Matrix Market": [MATRIX + "3 3 2\n1 2 1\n", MATRIX + "3 3 1\n1 7 1\n"],
    "must be square": [MATRIX + "2 3 1\n1 2 1\n"],
    "JSON Lines file, at line 3": ['{"u": 1, "v": 2}\n\n{"u": 1,\n'],
    "line 2: column 'v' has no node id": ['{"u": 1, "v": 2}\n{"u": 1}\n'],
    "one object for each edge": ['{"nodes": [], "links": []}', '[["a", "b"]]'],
    "edge list, at line 2": [
        "1 2 {}\n2 3 {'weight': open('x')}\n",
        "1 2 {}\nNew York 3 {}\n",
        "#\nNew York 3 {'a': 1, 'b': 2}\n",
    ],
    "damaged Feather": [b"ARROW1\0\0junk"],
    "a NumPy array": [b"\x93NUMPY\1\0"],
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    for content in FAULTS[message]:
        with pytest.raises(ValueError, match=message):
            read_texts(content, formats={"max_bytes": 10**6})


def test_pajeks_comments_and_empty_sections():
    found = read_texts(
        '% mine\r\n*Vertices 2\r\n 1 "a b"\r\n 2 "c"\r\n*Arcs\r\n*Edges\r\n 1 2 3\r\n'
    )
    assert (edges_of(found), found.graph.edges.tolist()) == ([("c", "a b"), ("a b", "c")], [3, 3])


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    content = workbook({})
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[excel\]"'):
        read_texts(content)


def test_konect_says_the_direction():
    assert edges_of(read_texts("% asym unweighted\n1 2\n")) == [("1", "2")]


@pytest.mark.parametrize("large", [10**10, 15551230002, 2**52])
def test_an_id_is_one_node_as_an_integer_and_as_a_float(large):
    frame = pd.DataFrame({"source": [large, 1], "target": [1.0, float(large)]})
    frame.to_parquet("edges")
    assert data.read(frame).node_ids == data.read("edges").node_ids == ("1", str(large))
    with pytest.raises(ValueError, match="too large to hold an id exactly"):
        data.read(frame * 2**21)


def test_a_number_that_is_stored_as_one_has_no_decimal_mark():
    cells = {"A1": "source", "B1": "target", "C1": "weight", "C2": 1.234, "C3": "2,5"}
    book = workbook(cells | {"A2": 1, "B2": 2, "A3": 2, "B3": 3})
    rows = '{"u": 1, "v": 2, "weight": 1.234}\n{"u": 2, "v": 3, "weight": "2,5"}\n'
    for content, decimal in ((book, ","), (book, None), (rows, ",")):
        found = read_texts(content, formats={"decimal": decimal}, directed=True)
        assert found.graph.edges.tolist() == np.float32([1.234, 2.5]).tolist()


def test_a_folder_of_parquet_files_and_views_of_strings():
    ends = {name: pa.array(x, pa.string_view()) for name, x in (("u", "abc"), ("v", "bcd"))}
    pa.parquet.write_to_dataset(
        pa.table(ends)
        .cast(pa.schema(dict.fromkeys("uv", pa.string())))
        .append_column("weight", [[1, 2, 2]]),
        "edges",
        ["weight"],
    )
    Path("edges/_SUCCESS").touch()
    found = data.read("edges", directed=True)
    assert (edges_of(found), found.graph.edges.tolist()) == (
        [*zip("abc", "bcd", strict=True)],
        [1, 2, 2],
    )
    pa.feather.write_feather(pa.table(ends), "views")
    assert edges_of(data.read("views", directed=True)) == edges_of(found)
