"""Tables as people save them."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnjax
from gnnjax.data import File, describe, read
from tests.data.tables import edges_of, features_of
from tests.support import assert_close

NODES = "id,size,label\na,0.5,x\nb,1.5,y\nc,-2,x\n"
EDGES = "source,target\na,b\nb,c\n"


@pytest.fixture
def files(tmp_path):
    def write(edges=EDGES, nodes=NODES, features=None, formats=None, **options):
        paths = {}
        for name, content in {"edges": edges, "nodes": nodes, "features": features}.items():
            if content is not None:
                path = tmp_path / name
                path.write_bytes(content.encode() if isinstance(content, str) else content)
                paths[name] = File(path, **(formats or {}).get(name, {}))
        return read(**paths, **({"label": "label"} if nodes else {}) | options)

    return write


TRICKY = [
    "7",
    "007",
    "7.0",
    "NA",
    "null",
    "nan",
    "1e3",
    "1000",
    "José",
    "JOSÉ",
    "a,b",
    "a;b",
    "a b",
]
TRICKY += ['say "hi"', "two\nlines", "-1", "=1+1", "x#y", "9007199254740993", "9007199254740992"]


@st.composite
def dialects(draw):
    separator = draw(st.sampled_from(",;\t| "))
    return {
        "separator": separator,
        "comma": separator in ";\t" and draw(st.booleans()),
        "quoting": draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        "end": draw(st.sampled_from(["\n", "\r\n", "\r"])),
        "encoding": draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])),
        "above": draw(st.sampled_from(["", "My graph\n", "Exported today\n\n", "# a comment\n"])),
        "header": draw(
            st.sampled_from([str, str.upper, " {} ".format if separator != " " else str])
        ),
        "blank": draw(st.sampled_from(["", "\n", separator * 2 + "\n"])),
        "pack": draw(st.sampled_from([bytes, gzip.compress])),
    }


def written(header, rows, dialect):
    def cell(value):
        return (
            str(value).replace(".", ",") if isinstance(value, float) and dialect["comma"] else value
        )

    text = io.StringIO()
    text.write(dialect["above"])
    writer = csv.writer(
        text, delimiter=dialect["separator"], quoting=dialect["quoting"], lineterminator="\n"
    )
    writer.writerow(map(dialect["header"], header))
    for row in rows:
        writer.writerow(map(cell, row))
        text.write(dialect["blank"])
    return dialect["pack"](
        text.getvalue().replace("\n", dialect["end"]).encode(dialect["encoding"])
    )


@settings(max_examples=300)
@given(
    ids=st.lists(
        st.sampled_from(TRICKY) | st.integers(0, 30).map(str), min_size=3, max_size=12, unique=True
    ),
    seed=st.integers(0, 99),
    first=dialects(),
    second=dialects(),
)
def test_random_graphs_in_random_dialects_read_back(files, ids, seed, first, second):
    rng = np.random.default_rng(seed)
    x, labels = rng.normal(size=(len(ids), 2)).round(4) * 30, rng.choice(["b", "é"], len(ids))
    edges = [
        (*map(str, rng.choice(ids, 2)), float(rng.integers(1, 9) / 4)) for _ in range(1 + seed % 7)
    ]
    nodes = [(name, *row.tolist(), label) for name, row, label in zip(ids, x, labels, strict=True)]
    data = files(
        written(["source", "target", "weight"], edges, first),
        written(["id", "p", "q", "label"], nodes, second),
        directed=True,
    )
    assert data.node_ids == tuple(ids)
    assert [data.class_names[c] for c in data.labels] == labels.tolist()
    assert [(*e, w) for e, w in zip(edges_of(data), data.graph.edges, strict=True)] == edges
    assert_close(features_of(data), x)


@pytest.mark.parametrize(
    "edges",
    [
        "1 2\n2 10\n",
        "# Directed graph\n# FromNodeId\tToNodeId\n1\t2\n2\t10\n",
        "  1   2\n#1 10\n2\t10  # last\n",
        "1, 2\n2, 10",
        "sep=;\nfrom;to\n1;2\n2;10\n",
        "a,b\n1,2\n2,10\n",
        ",src,dst\n0,1,2\n1,2,10\n",
        "Target,Source\n2,1\n10,2\n",
        '"source" "target"\n"1" 1 2\n"2" 2 10\n',
        "My graph,,\n,,\nsource,target,\n1,2,\n2,10,\n",
    ],
)
def test_edge_lists_alone(files, edges):
    data = files(edges, None, directed=True)
    assert (data.node_ids, edges_of(data)) == (("1", "2", "10"), [("1", "2"), ("2", "10")])
    assert_close(features_of(data), np.array([[1, 0], [1, np.log(2)], [1, np.log(2)]]))


def test_hashtags_and_padded_numbers_are_ids(files):
    assert edges_of(files("from,to\n#a,#b\n#b,c\n", None, directed=True)) == [
        ("#a", "#b"),
        ("#b", "c"),
    ]
    assert files("7,007\n07,7\n", None).node_ids == ("7", "07", "007")
    assert files(f"1,{10**18}\n{10**30},1\n", None).graph.n_node == [3]


@pytest.mark.parametrize("odd", ["007", "-0", "+7", "-7", "7.0", "1e3", "0xF4240", str(2**32 + 7)])
@pytest.mark.parametrize("end", ["", "\n", "\n\n"])
def test_one_odd_id_far_below_plain_numbers_stays_itself(files, odd, end):
    pairs = [(str(n), str(n + 1)) for n in range(1000)] + [("1000000", odd)]
    text = "source,target\n" + "\n".join(map(",".join, pairs)) + end
    assert edges_of(files(text, None, directed=True)) == pairs


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_integer_columns_are_ids_to_their_limits(dtype):
    limits = np.iinfo(dtype)
    for low in (limits.min, 1):
        frame = pd.DataFrame({"source": [low, 5], "target": [5, limits.max]}, dtype=dtype)
        expected = [(str(low), "5"), ("5", str(limits.max))]
        assert edges_of(read(frame, directed=True)) == expected


def test_headerless_tables(files):
    data = files("a b 0.5\nb c 2\n", "a 0.5 x\nb 1.5 y\nc -2 x\n", label=-1)
    assert (data.labels.tolist(), data.graph.edges.tolist()) == ([0, 1, 0], [0.5, 0.5, 2, 2])
    assert_close(features_of(data), features_of(files()))


def test_parquet_and_pandas_keep_their_ids_and_classes(tmp_path):
    nodes = pd.DataFrame(
        {"size": [0.5, None, 1.5], "label": [10, 2, None]}, index=pd.Index([5, 6, 7], name="key")
    )
    edges = pd.DataFrame({"source": [5, 6], "target": [7, 7]})
    nodes.to_parquet(tmp_path / "nodes.parquet")
    edges.to_parquet(tmp_path / "edges.parquet")
    stored = read(tmp_path / "edges.parquet", tmp_path / "nodes.parquet", label="label")
    frames = read(edges, nodes, label="label")
    assert (stored.node_ids, stored.class_names) == (("5", "6", "7"), ("2", "10"))
    assert (frames.node_ids, frames.class_names) == ((5, 6, 7), (2, 10))
    for data in (stored, frames):
        assert data.labels.tolist() == [1, 0, -1]
        assert features_of(data).tolist() == [[0.5, 0], [1, 1], [1.5, 0]]


def test_categories_missing_values_and_a_schema_for_new_files(files):
    data = files(nodes="id,n,land,ok,label\na,1,NA,TRUE,x\nb,N/A,FR,no,\nc,3,,yes,y\n")
    assert features_of(data).tolist() == [[1, 0, 0, 1, 1], [2, 1, 1, 0, 0], [3, 0, 0, 0, 1]]
    assert data.labels.tolist() == [0, -1, 1]
    new = files("source,target\nz,z\n", "OK,Land,ID,N\nno,DE,z,\n", label=None, schema=data.schema)
    assert (features_of(new).tolist(), new.schema) == ([[2, 1, 0, 0, 0]], data.schema)
    assert any("'DE'" in note for note in new.notes)
    assert features_of(files(categorical="size")).tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("1.234,5|2|3", {}, 1234.5),
        ("1,234.5|2|3", {}, 1234.5),
        ("1,234|0,5|3", {}, 1.234),
        ("1.234|0,5|3", {}, 1234),
        ("1\u00a0234|2|3", {}, 1234),
        ("\u22121,5E+02|2|3", {}, -150),
        ("1,234|2|3", {"decimal": "."}, 1234),
        ("1.234|2|3", {"decimal": ","}, 1234),
    ],
)
def test_numbers(files, cells, options, expected):
    nodes = "id;n;label\na;{};x\nb;{};x\nc;{};x\n".format(*cells.split("|"))
    assert features_of(files(nodes=nodes, formats={"nodes": options}))[0, 0] == np.float32(expected)


def test_an_accent_is_one_letter_in_a_label_however_it_is_stored(files):
    data = files(nodes="id,label\na,\u00e9\nb,e\u0301\nc,\u00c9.\n")
    assert data.labels.tolist() == [1, 1, 0]
    assert "look alike" in data.notes[-1]


def test_several_labels_a_node(files):
    expected = [[1, 1], [0, 1], [-1, -1]]
    listed = files(nodes="id,label\na,p|q\nb,q\nc,\n", label_separator="|")
    columns = files(nodes="id,p,q\na,1,1\nb,0,1\nc,,\n", label=["p", "q"])
    for data in (listed, columns):
        assert (data.labels.tolist(), data.class_names) == (expected, ("p", "q"))


def test_a_split_column(files):
    data = files(nodes="id,Split,label\na,Train,x\nb,valid,y\nc,test,\n")
    assert (
        np.array([data.train_mask, data.val_mask, data.test_mask]).tolist()
        == np.diag([1, 1, 0]).tolist()
    )
    assert "1 nodes have a split but no label" in data.notes[-1]


def test_a_seeded_stratified_split():
    labels = np.repeat([0, 1, 2, 3, -1], [100, 20, 3, 1, 6])
    data = gnnjax.data.Dataset(None, labels, None, None, None)
    first, again, other = (gnnjax.data.split(data, seed=seed) for seed in (0, 0, 1))
    masks = (first.train_mask, first.val_mask, first.test_mask)
    assert [np.bincount(labels[mask], minlength=4).tolist() for mask in masks] == [
        [60, 12, 1, 1],
        [20, 4, 1, 0],
        [20, 4, 1, 0],
    ]
    assert first.val_mask.tolist() == again.val_mask.tolist() != other.val_mask.tolist()


def saved(save, *arguments, **arrays):
    buffer = io.BytesIO()
    save(buffer, *arguments, **arrays)
    return buffer.getvalue()


MATRIX = np.float32([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]])


@pytest.mark.parametrize(
    "features",
    [
        "node_id,feature_id,value\nc,1,1.0\na,0,1.0\na,3,1.0\na,3,1.0\n",
        "value,note,feature,node\n1,p,1,c\n1,q,0,a\n1,r,3,a\n",
        "c 1\na 0\na 3\na 3\n",
        json.dumps({"c": [1], "a": [0, 3], "b": []}),
        json.dumps({"c": {"1": 1.0}, "a": {"0": 1, "3": 1}}).encode("utf-16"),
        "id,p,q,r,s\nc,0,1,0,0\nb,0,0,0,0\na,1,0,0,1\n",
        "1 0 0 1\n0 0 0 0\n0 1 0 0\n",
        saved(np.save, MATRIX),
        saved(scipy.sparse.save_npz, scipy.sparse.csr_array(MATRIX)),
    ],
    ids=["long", "reordered", "pairs", "json-lists", "json-maps", "wide", "text", "npy", "npz"],
)
def test_a_file_of_features(files, features):
    assert features_of(files(features=features)).tolist() == np.c_[[0.5, 1.5, -2], MATRIX].tolist()


def test_words_as_features_keep_their_columns_in_new_files(files):
    data = files(features='{"a": ["cat", "dog"], "b": ["dog"]}')
    new = files(features='{"c": ["eel", "dog"]}', schema=data.schema)
    assert features_of(new)[:, 1:].tolist() == [[0, 0], [0, 0], [0, 1]]
    assert "'eel' are not in the schema" in new.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": "source,target\n\na,b\nb,Z\n"}, "edges, line 4: the node 'Z' is not in .*nodes"),
        ({"edges": "source,target\na,B\n"}, "'B' is not the same as 'b'"),
        ({"nodes": NODES + "Total,0,\n"}, "line 5: 'Total' has no edge and seems to be a row of"),
        ({"edges": "a,Z\nb,c\n"}, "edges, line 1: the node 'Z'"),
        ({"edges": "source,target\na,\nb,c\n"}, "edges, line 2: column 'target' has no node id"),
        ({"edges": EDGES + "a,b,c\n"}, "edges, line 4: the row 'a', 'b', 'c' has 3 cells"),
        ({"edges": "a\na,b\nb,c\n"}, "edges, line 1: the row 'a' has 1 cells"),
        ({"nodes": NODES + "d,1\n"}, "nodes, line 5: the row 'd', '1' has 2 cells"),
        ({"nodes": "id,label\na,1,x\nb,2,y\nc,3,x\n"}, "nodes, line 2: the row .* has 3 cells"),
        ({"nodes": NODES + "b,1,x\n"}, "nodes, line 5: the node id 'b' repeats that of line 3"),
        ({"nodes": NODES + 'd,1,"x\ne,2,y\n'}, "nodes, line 5: a quote is never closed"),
        ({"nodes": NODES.replace("1.5", "big")}, "line 3: 'big' in column 'size' is not a number"),
        ({"nodes": "id,n,label\na,5%,x\nb,7%,y\nc,9%,x\n"}, "line 2: '5%' in column 'n' is not a"),
        ({"nodes": NODES.replace("1.5", "inf")}, "line 3: 'inf' in column 'size' is too large"),
        ({"nodes": "id;n;label\na;1,234;x\nb;2;y\nc;3;x\n"}, "line 2: '1,234' .* set decimal"),
        ({"nodes": "id;n;label\na;1.234;x\nb;2;y\nc;3;x\n"}, "line 2: '1.234' .* set decimal"),
        ({"nodes": NODES.replace("y", "x|y")}, r"line 3: 'x\|y' .* label_separator"),
        (
            {
                "nodes": NODES.replace("y", "кошка").encode("cp1251"),
                "formats": {"nodes": {"encoding": "utf-8"}},
            },
            "line 3: .* set its encoding",
        ),
        ({"nodes": "id,split,label\na,tst,x\nb,,y\nc,,x\n"}, "line 2: 'tst' .* is not train"),
        ({"nodes": "id,n,n,label\na,1,2,x\nb,1,2,y\nc,1,2,x\n"}, "has 2 columns named 'n'"),
        ({"label": "kind"}, "no column 'kind' for label; it has 'id', 'size', 'label'"),
        (
            {"edges": "from,to,weight\na,b,1\nb,a,2\n"},
            "line 3: .* 2 here and 1 in line 2; set directed",
        ),
        ({"edges": "from,to,weight\na,b,\n"}, "line 2: the weight is missing"),
        ({"edges": "p,q\nr,s\n", "nodes": None}, "may be a header or data; set header"),
        ({"edges": ""}, "edges is empty"),
        ({"edges": b"PK\x03\x04"}, "a zip archive or a spreadsheet"),
        ({"edges": b"PAR1junk"}, "damaged Parquet"),
        ({"edges": gzip.compress(EDGES.encode())[:-9]}, "cut-off archive"),
        (
            {"edges": gzip.compress(b"1,2\n" * 999), "formats": {"edges": {"max_bytes": 99}}},
            "limit of 99 bytes",
        ),
        (
            {"features": "node,feature,value\na,1,1\na,1,2\n"},
            "line 3: node 'a' has feature '1' as 2",
        ),
        (
            {"features": "node,feature\na,99999999999\n"},
            "line 2: the feature id 9+ is more than int32",
        ),
        ({"features": '{"a": [2000000000]}'}, "the feature id 2000000000 gives .* GB"),
        ({"features": '{"z": []}'}, "the node 'z' is not in"),
        ({"features": '{"a": [1], "a": [2]}'}, "the node id 'a' repeats"),
        ({"features": '{"a": [0.5, 1.5]}'}, "must have a list of feature ids"),
        ({"features": "a,1,2\nb,3,4\nc,5,6\n"}, "set layout"),
        (
            {"features": saved(np.save, MATRIX[:2])},
            "has 2 rows, but needs one for each of the 3 nodes",
        ),
        ({"features": saved(np.save, np.array([[None]]))}, "pickles are never read"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_fault_is_named(files, options, message):
    with pytest.raises(ValueError, match=message):
        files(**options)


def test_describe_counts_by_hand(files):
    edges, nodes = "source,target\na,b\na,b\nb,a\na,c\nd,d\n", NODES + "d,0,\n"
    names = (
        "edges",
        "pairs",
        "repeats",
        "loops",
        "isolated",
        "directed",
        "homophily",
        "class_sizes",
    )
    for directed, expected in ((True, (5, 2, 1, 1, 1, True)), (False, (5, 2, 2, 1, 1, False))):
        found = describe(files(edges, nodes, directed=directed))
        assert tuple(found[name] for name in names) == (*expected, 0.5, {"x": 2, "y": 1})


def test_npz_files(tmp_path):
    csr = {"adj_data": [1.0], "adj_indices": [1], "adj_indptr": [0, 1, 1], "adj_shape": [2, 2]}
    path, whole = tmp_path / "graph.npz", csr | {"attr_matrix": np.eye(2), "labels": [1, 0]}
    np.savez(path, **whole, metadata={"pickled": True})
    data = gnnjax.data.read_npz(path)
    assert (data.graph.senders.tolist(), data.labels.tolist()) == ([1, 0], [1, 0])
    assert "'metadata' is pickled" in data.notes[0]
    for changes, message in [
        ({"labels": np.array([1, None])}, "'labels' is pickled"),
        ({"labels": [0, 10**12]}, "is not a class"),
        ({"adj_indices": [5]}, "ind.* must be < 2"),
        ({"adj_shape": [2, 10**12]}, "more than int32"),
    ]:
        np.savez(path, **whole | changes)
        with pytest.raises(ValueError, match=f"graph.npz: .*{message}"):
            gnnjax.data.read_npz(path)
    with pytest.raises(ValueError, match="limit of 50 bytes"):
        gnnjax.data.read_npz(File(path, max_bytes=50))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("linqs-cora", (2708, 5278, 1433, 7)),
        ("twitch-engb", (7126, 35324, 3170, 2)),
        ("amazon-photo/amazon_photo.npz", (7650, 119081, 745, 8)),
        ("gnn-benchmark/data/npz/cora.npz", (2708, 5278, 1433, 7)),
        ("minesweeper", (10000, 39402, 7, 2)),
        ("tolokers", (11758, 519000, 10, 2)),
        ("chameleon-filtered", (890, 8854, 2325, 5)),
    ],
)
def test_real_files_load_as_they_are(real_data, name, counts):
    path = real_data("heterophilous-graphs" if name in gnnjax.data.NAMES else name)
    if name == "linqs-cora":
        data = read(path / "cora.cites", path / "cora.content", label=-1)
    elif name == "twitch-engb":
        data = read(
            path / "edges.csv", path / "target.csv", features=path / "features.csv", label="target"
        )
        assert features_of(data).sum() == 147_683
    elif name.endswith(".npz"):
        data = gnnjax.data.read_npz(path)
    else:
        data = gnnjax.data.load(name, split=9)
        assert data.metric == ("roc_auc" if counts[3] == 2 else None)
    found = describe(data)
    assert tuple(found[count] for count in ("nodes", "pairs", "features", "classes")) == counts
