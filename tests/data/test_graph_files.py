"""GraphML, GEXF, GML and Pajek, as their specifications and their writers mean them."""

import csv
import dataclasses
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from gnnjax import convert, data
from tests.data.tables import edges_of, features_of, read_texts


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weighted(found):
    return dict(zip(edges_of(found), found.graph.edges.tolist(), strict=True))


def graphml(keys, body, default="undirected"):
    return f'<graphml>{keys}<graph edgedefault="{default}">{body}</graph></graphml>'


def test_the_real_files(real_data):
    folder = real_data("formats")
    for row in csv.DictReader((folder / "nodes.csv").read_text().splitlines()):
        path = folder / row["file"]
        if path.name == "meta.gexf":  # it has no graph
            continue
        found = data.read(path)
        assert len(found.labels) == int(row["nodes"] or len(found.labels)), path
        assert len(found.graph.senders) > 0, path
        if path.suffix == ".graphml":
            expected = nx.read_graphml(path)
            adjacency = nx.to_numpy_array(expected, found.node_ids, weight=None)
            assert ((convert.to_adjacency(found.graph).toarray() != 0) == (adjacency > 0)).all()


@pytest.mark.parametrize("kind", ["gml", "graphml", "pajek"])
@pytest.mark.parametrize("directed", [False, True])
def test_what_igraph_writes(kind, directed):
    import igraph

    graph = igraph.Graph([(0, 1), (1, 2), (3, 1)], directed=directed)
    graph.es["weight"], graph.vs["x"], graph.vs["y"] = [2e-05, 1e20, 2.5], [1, 2, 3, 4], [0] * 4
    getattr(graph, f"write_{kind}")("graph")
    found = convert.to_adjacency(data.read("graph").graph).toarray()
    np.testing.assert_allclose(found, graph.get_adjacency(attribute="weight").data, rtol=1e-6)


def test_gml():
    found = read_texts(
        'Creator "me"\ngraph [ directed 1 # a comment\n'
        'node [ id "a" v 1 v 2e1 n NaN t "Z&#246;" ]\n'
        'node [ id 7 v 3 v 4 n 5 t "#1" graphics [ x 1 ] ]\n'
        'edge [ source "a" target 7 Weight 2e-05 ]\n'
        'edge [ source 7 target "a" ] ]',
        label="t",
    )
    assert weighted(found) == {("a", "7"): np.float32(2e-05), ("7", "a"): 1}
    assert features_of(found).tolist() == [[1, 20, 5, 1], [3, 4, 5, 0]]
    assert found.class_names == ("#1", "Zö")


@pytest.mark.parametrize("scope", ['for="all"', "", 'for="edge"'])
def test_graphmls_keys_and_mixed_edges(scope):
    keys = f'<key id="w" {scope} attr.name="weight" attr.type="double"><default>5</default></key>'
    keys += '<key id="on" for="node" attr.type="boolean"/>'
    body = '<node id="a"><data key="on"> true </data></node>'
    body += '<node id="b"><data key="on">0</data></node>'
    body += '<edge source="a" target="b"/><edge source="b" target="b" directed="true"/>'
    found = read_texts(graphml(keys, body), label="on")
    assert weighted(found) == {("a", "b"): 5, ("b", "a"): 5, ("b", "b"): 5}
    assert (found.labels.tolist(), found.class_names) == ([1, 0], ("false", "true"))


def test_a_drawing_is_left_out_unless_it_is_asked_for():
    graph = nx.path_graph(3)
    for node, about in graph.nodes(data=True):
        about |= dict.fromkeys(["r", "g", "b", "x", "y", "size"], node)
        about |= {"age": 30 + node, "fill": f"#ff000{node}"}
    nx.write_graphml(graph, "graph")
    assert features_of(data.read("graph")).tolist() == [[30], [31], [32]]
    asked = data.read("graph", numeric="r", label="fill")
    for found in (asked, data.read("graph", schema=asked.schema)):
        assert features_of(found).tolist() == [[0, 30], [1, 31], [2, 32]]


def test_gexf():
    nodes = "".join(
        f'<node id="{i}" label="Node {i}"><attvalues><attvalue for="0" value="{kind}"/>'
        f'<attvalue for="1" value="[true, {flag}]"/></attvalues></node>'
        for i, (kind, flag) in enumerate([("x", "false"), ("y", "true")])
    )
    found = read_texts(
        '<gexf xmlns="http://www.gexf.net/1.3"><graph defaultedgetype="directed">'
        '<attributes class="node"><attribute id="0" title="label" type="string"/>'
        '<attribute id="1" title="flags" type="listboolean"/></attributes>'
        f'<nodes>{nodes}</nodes><edges><edge source="0" target="1" weight="2.5" type="mutual"/>'
        '<edge source="0" target="0"/></edges></graph></gexf>',
        label="label",
    )
    assert (found.class_names, features_of(found).tolist()) == (("x", "y"), [[1, 0], [1, 1]])
    assert weighted(found) == {("0", "1"): 2.5, ("1", "0"): 2.5, ("0", "0"): 1}


BOTH = {("1", "2"), ("2", "1")}
PAJEK = {
    "*Vertices 3\n*Edges\n1 2\n": BOTH,
    "*Vertices 3 1\n*Matrix\n1 0\n": BOTH,
    "*Vertices 3\n*Arcslist\n3 1 2\n*Edgeslist\n1 2\n": BOTH | {("3", "1"), ("3", "2")},
    '*Vertices 3\n1 "a"\n2 "a"\n*Arcs :1 "likes"\n1 3 c Red\n*Edges\n1 2 [1-5]\n': BOTH
    | {("1", "3")},
}


@pytest.mark.parametrize("text", PAJEK)
def test_pajeks_sections(text):
    found = read_texts(text)
    assert (found.node_ids, {*edges_of(found)}) == (("1", "2", "3"), PAJEK[text])


def test_pajeks_vertices_partitions_and_weights():
    vertices = '*Network n\n*Vertices 2\n1 "a" 0.1 0.2 0.5 box ic Red\n2 "b" ic "red"\n'
    for lines in ("*Arcs\n1 2 2,5\n", "*Matrix\n0 2.5\n0 0\n"):
        text = f"*Partition club\n*Vertices 2\n7\n3\n{vertices}{lines}"
        text += "*Vector age\n*Vertices 2\n30\n40\n"
        found = read_texts(text, label="club")
        assert (weighted(found), found.labels.tolist()) == ({("a", "b"): 2.5}, [1, 0])
        assert features_of(found).tolist() == [[30], [40]]
    assert read_texts(text, label="ic").class_names == ("Red", "red")
    assert read_texts(text, label="shape").class_names == ("box",)


def test_a_run_that_was_saved_earlier_gets_its_features():
    Path("graph").write_text('*Vertices 2\n1 "a" 1 2 3\n2 "b" 4 5 6\n*Edges\n1 2\n')
    schema = data.read("graph", numeric=["x", "y", "z"]).schema
    columns = (*schema.columns[:2], dataclasses.replace(schema.columns[2], name="shape"))
    schema = dataclasses.replace(schema, columns=columns, earlier_rules=True, layout=None)
    assert features_of(data.read("graph", schema=schema)).tolist() == [[1, 2, 3], [4, 5, 6]]
