"""Dates, codes, numbers that float32 would blur, and encodings."""

import dataclasses
import datetime
import io
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gnnjax
from gnnjax import data
from gnnjax._files import read_text
from gnnjax.data._file import EarlierFile
from gnnjax.data._schema import Column, schema_from_json
from tests.data.tables import features_of, read_texts

TIMES = 1_700_000_000 + np.arange(20)
DAYS = [
    datetime.datetime(2024, 1, 5),
    datetime.datetime(2023, 12, 31),
    datetime.datetime(2024, 3, 2),
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(name, cells, **options):
    rows = "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells))
    return read_texts("0,1\n", f"id,{name}\n{rows}", **options)


def saved(schema):
    return schema_from_json(json.loads(json.dumps(dataclasses.asdict(schema))))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%y"),
        *("%d-%b-%y", "%B %d, %Y", "%d %b %Y", "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M%S"),
        *("%Y-%m-%dT02:00:00+02:00", "%Y-%m-%d %H:%M:%S.000Z", "%m/%d/%Y %I:%M %p", "%Y.%m.%d"),
    ],
)
def test_dates_become_days(spelling):
    found = column("when", [day.strftime(spelling) for day in DAYS])
    assert features_of(found).tolist() == [[19727], [19722], [19784]]
    assert not any("ambiguous" in note for note in found.notes)


@pytest.mark.parametrize("values", [DAYS, [x.date() for x in DAYS], pd.to_datetime(DAYS, utc=True)])
def test_a_frames_dates_do_too(values):
    nodes = pd.DataFrame({"id": range(3), "when": values})
    found = data.read(pd.DataFrame({"u": [0], "v": [1]}), nodes)
    assert features_of(found).tolist() == [[19727], [19722], [19784]]


def test_day_and_month_in_doubt():
    unclear = ["01/02/2024", "03/02/2024"]
    guessed = column("when", unclear)
    assert np.ptp(features_of(guessed)) == 60
    assert "ambiguous, and '01/02/2024' was read with the month first" in guessed.notes[0]
    schema = saved(column("when", ["13/02/2024", "01/02/2024"]).schema)
    for options in ({"formats": {"day_first": True}}, {"schema": schema}):
        assert np.ptp(features_of(column("when", unclear, **options))) == 2
    with pytest.raises(
        ValueError, match=r"day first in '13/02/2024' and the month first in '02/13"
    ):
        column("when", ["13/02/2024", "02/13/2024"])


def test_what_is_no_date():
    found = column("when", ["2024-01-05", "soon", "2024-01-07", ""])
    assert features_of(found).tolist() == [[19727, 0], [19728, 1], [19729, 0], [19728, 1]]
    assert any("'soon' in 'when': not a valid date" in note for note in found.notes)
    for cells in (
        ["May", "June"],
        ["10:30", "11:45"],
        ["2020 a", "2021 a"],
        ["2020-21", "2021-22"],
    ):
        assert features_of(column("x", cells)).shape == (2, 2)
    assert features_of(column("x", ["2024.5", "2023.25"])).tolist() == [[2024.5], [2023.25]]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("area", ["02139", "10001", "94110"]),
        ("ZIP", [60601, 10001, 94110]),
        ("postal_code", ["60601.0", "10001.0", "94110.0"]),
        ("account", [100004567891234, 100009876543210, 100001112223334]),
        ("communityId", [0, 1, 2]),
    ],
)
def test_codes_are_no_quantities(name, cells):
    found = column(name, cells * 2)
    assert features_of(found).sum(axis=0).tolist() == [2, 2, 2]
    assert "codes rather than quantities" in found.notes[0]
    assert features_of(column(name, cells, numeric=name)).shape == (3, 1)


def test_ids_that_never_repeat_are_left_out():
    found = column("facebook_id", 10**14 + 7919 * np.arange(30))
    assert (found.schema.columns, "nodes: not used: 'facebook_id'" in found.reading) == ((), True)


@pytest.mark.parametrize(
    ("name", "cells"),
    [("lines_of_code", [100, 2500, 70]), ("month", ["01", "02", "12"]), ("phone", [0, 1, 3])],
)
def test_quantities_stay(name, cells):
    found = column(name, cells)
    assert features_of(found).ravel().tolist() == list(map(int, cells))


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def lines(pattern, values):
    return "".join(pattern.format(i, value) + "\n" for i, value in enumerate(values))


@pytest.mark.parametrize(
    "files",
    [
        lambda t: {"nodes": "id,t\n" + lines("{},{}", t)},
        lambda t: {"nodes": "id,t\n" + lines("{},{}", t * 1000)},
        lambda t: {"nodes": "id,t\n" + lines("{},{}", t * 10**6)},
        lambda t: {"nodes": "id,t\n" + lines("{},{}", t.astype("datetime64[s]"))},
        lambda t: {"nodes": lines('{{"id": {}, "t": [{}, 1]}}', t)},
        lambda t: {"features": as_npy(t[:, None])},
        lambda t: {"features": lines("{1} 0.5", t)},
        lambda t: {"features": "id,t\n" + lines("{},{}", t)},
        lambda t: {"features": "node,feature,value\n" + lines("{},t,{}", t)},
    ],
)
def test_successive_times_stay_apart(files):
    found = read_texts("0,1\n", **files(TIMES))
    steps = np.diff(times := features_of(found)[:, 0])
    assert times.dtype == np.float32
    np.testing.assert_allclose(steps / steps[0], 1, 1e-4)
    later = read_texts("0,1\n", **files(TIMES + 5), schema=saved(found.schema))
    assert features_of(later)[:15, 0].tolist() == times[5:].tolist()


def test_an_outlier_hides_no_times_and_an_npz_keeps_them():
    assert len(np.unique(features_of(column("t", [*TIMES, 0])))) == 21
    np.savez("g.npz", edges=[[0, 1]], node_features=TIMES[:, None], node_labels=TIMES % 2)
    assert data.read_npz("g.npz").graph.nodes.ravel().tolist() == TIMES.tolist()


def test_a_schema_of_the_first_release_gives_what_it_gave():
    columns = [Column("t", fill=1.0), Column("zip"), Column("train_mask")]
    schema = data.Schema((*columns, Column("when", ("2024-01-05", "2024-01-06"))))
    nodes = "id,t,zip,train_mask,when\n0,1700000001,02139,1,2024-01-06\n1,1700000002,10001,0,\n"
    found = features_of(read_texts("0,1\n", nodes, schema=saved(schema)))
    assert found.tolist() == [[1.7e9, 2139, 1, 0, 1], [1.7e9, 10001, 0, 0, 0]]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
)
def test_an_accent_far_down_a_file(tmp_path, encoding):
    text = "source,target\n" + "ann,bo\n" * 40_000 + "José,Zoë\n"
    assert read_texts(text.encode(encoding)).node_ids == ("ann", "José", "bo", "Zoë")
    assert read_text(tmp_path / "edges") == text


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("José Müller", "cp1252"),
        ("Kraków Gdańsk Wrocław Poznań", "cp1250"),
        ("ירושלים חיפה אברהם שרה דוד", "cp1255"),
        ("Åse", "utf-8"),
        ("Søren João Inès Muñoz", "cp1252"),
        ("Москва", "cp1251"),
        ("Köln München Zürich", "cp1252"),
        ("Αθήνα Πάτρα", "cp1253"),
        ("東京 大阪 さいたま", "shift_jis"),
    ],
)
def test_a_code_page_is_detected(words, encoding):
    content = "source,target\n" + "".join(f"a,{word}\n" for word in words.split())
    assert read_texts(content.encode(encoding)).node_ids == ("a", *words.split())


@pytest.mark.parametrize(("word", "encoding"), [("Åse", "cp1252"), ("Köln", "mac_roman")])
def test_a_guessed_code_page_is_shown_and_can_be_named(word, encoding):
    content = f"source,target\na,{word}\n".encode(encoding)
    guessed = read_texts(content)
    assert f"which gives {guessed.node_ids[1]!r}; if that is wrong, set its" in guessed.notes[0]
    assert read_texts(content, formats={"encoding": encoding}).node_ids[1] == word


def test_an_earlier_runs_code_page_is_western():
    with open("edges", "wb") as file:
        file.write("source,target\na,Москва\n".encode("cp1251"))
    assert data.read(EarlierFile("edges")).node_ids[1] == "Ìîñêâà"


def test_quotes_keep_spaces_and_may_be_part_of_a_cell():
    found = read_texts('from\tto\n"Weird Al" Yankovic\t5" disk\n" a"\t"a" \n', directed=True)
    assert found.node_ids == ('"Weird Al" Yankovic', " a", '5" disk', "a")
    with pytest.raises(ValueError, match="line 2: a quote is never closed"):
        read_texts('from,to\na,"b\nc,"d"\n')


def test_an_npzs_column_of_labels_and_its_pickles():
    np.savez("g.npz", edges=[[0, 1]], node_features=np.eye(3), node_labels=[[2], [0], [1]])
    assert data.read_npz("g.npz").labels.tolist() == [2, 0, 1]
    for arrays in ({"adj_matrix": {}}, {"arr_0": {}}, {"edges": [[0, 1]], "rest": {}}):
        np.savez("g.npz", **arrays)
        with pytest.raises(ValueError, match="is pickled, and pickles are never read"):
            data.read_npz("g.npz")


def test_numbers_that_float32_would_merge_stay_apart():
    times = [1700000001, 1700000050]
    graph = gnnjax.make_graph(np.c_[times], [0, 1], [1, 0], weights=times)
    assert graph.edges.tolist() == graph.nodes[:, 0].tolist() == times
    assert (
        gnnjax.make_graph(scipy.sparse.coo_array(np.c_[times]), [], []).nodes.values.tolist()
        == times
    )
    assert gnnjax.convert.from_adjacency(np.eye(2), np.diag(times)).edges.tolist() == times
    assert gnnjax.make_graph([[0.1], [2]], [0], [1], weights=[3]).edges.dtype == np.float32
