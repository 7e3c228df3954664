"""Node types and relations are taken on evidence, and otherwise the reader asks."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gnnjax import data
from gnnjax.data._schema import schema_from_json
from tests.cli.commands import command

RING = "1,2\n2,3\n3,1\n"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def rows(*columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def ratings(num_users=94, num_items=168, count=3000, seed=0):
    """Two columns that each count from 1 with no gaps."""
    rng = np.random.default_rng(seed)
    return [1 + rng.permutation(np.arange(count) % size) for size in (num_users, num_items)]


def edges_by_relation(dataset):
    ids, graph = np.array(dataset.node_ids), dataset.graph
    return {
        relation: {*zip(ids[graph.senders[own]], ids[graph.receivers[own]], strict=True)}
        for index, relation in enumerate(dataset.types.edges)
        for own in [dataset.inputs["edge_types"] == index]
    }


def as_saved(schema):
    return schema_from_json(json.loads(json.dumps(dataclasses.asdict(schema))))


@pytest.mark.parametrize(
    "header",
    [
        *("uid,iid", "uid,vid", "u,i", "user_id,post_id", "drug_id,target_id", "user,friend"),
        *("player_id,playlist_id", "customer_sk,item_sk", "user_id:token,item_id:token"),
        *(":START_ID(Person),:END_ID(Movie)", "Kunde,Artikel", "parent,contact", "aid,bid"),
        *("source_user,target_item", "subject,drug", "node,tag", "user1,item2", "id,ref"),
    ],
)
def test_two_names_for_counters_are_never_merged(header):
    path = save("edges.csv", f"{header}\n{RING}")
    with pytest.raises(ValueError, match=r"may or may not be the same node; set types \(--types\)"):
        data.read(path)
    assert data.read(path, types=("x", "y")).types.counts == (3, 3)
    assert data.read(path, types=("x", "x")).node_ids == ("1", "2", "3")


@pytest.mark.parametrize(
    "header",
    [
        *("source,target", "user_a,user_b", "userA,userB", "USERA,USERB", "from_id,to_id", "u,v"),
        *("protein1,protein2", "Person.id,Person.id", ":START_ID(Person),:END_ID(Person)", "0,1"),
        *("src_user_id,dst_user_id", "origin,destination", "FromNodeId,ToNodeId", "col0,col1"),
        *("source_id,target", "head,tail", "V1,V2", "x,y"),
    ],
)
def test_names_that_differ_only_by_a_mark_are_one_type(header):
    found = data.read(data.File(save("edges.csv", f"{header}\n{RING}"), header=True))
    assert (found.node_ids, found.types, found.sides) == (("1", "2", "3"), None, None)


def test_the_ids_themselves_can_show_that_two_names_are_one_type():
    rng = np.random.default_rng(0)
    first, second = rng.integers(60, size=(2, 300))
    accounts = rng.integers(10**8, size=60)
    names = np.array([f"{x:x}z" for x in accounts])
    for columns, evidence in [
        ((names[first], names[second]), "the same names"),
        ((accounts[first], accounts[second]), "too far apart to coincide"),
        ((np.r_[first, second], np.r_[second, first]), "listed both ways"),
    ]:
        found = data.read(save("edges.csv", "user_id,friend_id\n" + rows(*columns)))
        assert len(found.node_ids) == 60
        assert evidence in str(found.schema.layout)
    for columns in [(first, second), (100 * first, 100 * second)]:
        with pytest.raises(ValueError, match="--types"):
            data.read(save("edges.csv", "user_id,friend_id\n" + rows(*columns)))


@pytest.mark.parametrize("header", ["", "V1,V2\n"])
@pytest.mark.parametrize("sizes", [(94, 168), (168, 94), (100, 101)])
def test_two_numberings_with_no_names_are_refused(header, sizes):
    users, items = ratings(*sizes)
    with pytest.raises(ValueError, match="--types"):
        data.read(save("edges.csv", header + rows(users, items)))
    assert data.read("edges.csv", types=("user", "item")).types.counts == sizes


def test_so_are_they_with_gaps_further_columns_or_a_node_table_that_happens_to_fit():
    users, items = ratings()
    for text in (
        rows(users, 3 * items),
        rows(users, items, 1 + items % 5, 880000000 + 7 * np.arange(3000), separator="\t"),
    ):
        with pytest.raises(ValueError, match="--types"):
            data.read(save("edges.txt", text))
    nodes = save("movies.csv", "id,year\n" + rows(range(1, 169), range(1800, 1968)))
    with pytest.raises(ValueError, match="--types"):
        data.read(save("edges.csv", "user,movie\n" + rows(users, items)), nodes)


def test_edge_lists_like_snaps_are_read():
    rng = np.random.default_rng(0)
    first, second = rng.integers(200, size=(2, 4000))
    is_loop = first == second
    crawled = (first < 80) & ~is_loop
    for text in (
        rows(first, second, separator=" "),
        rows(np.minimum(first, second)[~is_loop], np.maximum(first, second)[~is_loop]),
        rows(first[crawled], second[crawled], separator="\t"),
        rows(np.arange(1, 200) // 4, range(1, 200)),
        "# A crawl\n# FromNodeId\tToNodeId\n" + rows(first % 80, second, separator="\t"),
    ):
        found = data.read(save("edges.txt", text))
        assert (len(found.node_ids), found.types) == (200, None)


def test_the_sides_of_disjoint_ids_follow_the_columns():
    ids = np.random.default_rng(0).permutation(80) * 7
    found = data.read(save("edges.csv", "user_id,item_id\n" + rows(ids[:40], ids[40:])))
    sides = [{int(found.node_ids[node]) for node in side} for side in found.sides]
    assert sides == [set(ids[:40]), set(ids[40:])]
    again = data.read(save("new.csv", "item_id,user_id\n5,6\n"), schema=as_saved(found.schema))
    assert [again.node_ids[side[0]] for side in again.sides] == ["6", "5"]
    with pytest.raises(ValueError, match="line 2: '2' in column 'item_id' is in both columns"):
        data.read(save("new.csv", "user_id,item_id\n1,2\n2,3\n"), schema=found.schema)


def test_names_of_ids_are_a_header_above_text():
    found = data.read(save("edges.csv", "user_id,item_id\nann,hat\nbo,hat\n"))
    assert found.node_ids == ("ann", "bo", "hat")


BUYS, RETURNS = "user_id,item_id\nann,hat\nbo,cap\n", "user_id,item_id\nann,cap\n"


@pytest.mark.parametrize(
    "names",
    [
        ("user-buys.csv", "user-returns.csv"),
        ("shop.buys.csv", "shop.returns.csv"),
        ("buys/edges.csv", "returns/edges.csv"),
        ("shop.buys", "shop.returns"),
    ],
)
def test_relations_are_matched_by_their_whole_names(names):
    buys, returns = save(names[0], BUYS), save(names[1], RETURNS)
    found = data.read([buys, returns])
    again = data.read([returns, buys], schema=as_saved(found.schema))
    assert edges_by_relation(again) == edges_by_relation(found)

    renamed = save("clicks.csv", BUYS)
    with pytest.raises(ValueError, match=r"may be any of the model's relations.*NAME=FILE"):
        data.read([returns, renamed], schema=found.schema)
    named = {found.types.edges[1][1]: returns, found.types.edges[0][1]: renamed}
    assert edges_by_relation(data.read(named, schema=found.schema)) == edges_by_relation(found)


def test_a_run_from_before_layouts_matches_its_files_as_it_did():
    files = [save("user-buys.csv", BUYS), save("user-returns.csv", RETURNS)]
    schema = data.read(files).schema
    relations = (("user", "user", "item"), ("user", "user_1", "item"))
    old = dataclasses.replace(schema, layout=None, relations=relations)
    assert edges_by_relation(data.read(files, schema=old))[relations[1]] == {("ann", "cap")}


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "test.csv"),
        ("ratings_Train.csv", "ratings_valid.csv"),
        ("edges.csv", "edges-test.csv"),
        ("train/edges.csv", "test/edges.csv"),
        ("u1.base", "u1.test"),
        ("part1.csv", "part2.csv"),
        ("buys-2023.csv", "buys-2024.csv"),
    ],
)
def test_parts_of_one_table_are_not_two_relations(names):
    files = [save(names[0], BUYS), save(names[1], RETURNS)]
    with pytest.raises(ValueError, match="join them into one table"):
        data.read(files)
    assert len(data.read({"buys": files[0], "returns": files[1]}).schema.relations) == 2


@pytest.mark.parametrize("twin", ["User", "users", "USER"])
def test_two_spellings_of_a_type_are_refused(twin):
    files = [save("buys.csv", BUYS), save("visits.csv", "a,b\nann,7\n")]
    with pytest.raises(ValueError, match=f"'user' and '{twin}' may be the same type"):
        data.read(files, types=[("user", "item"), (twin, "shop")])


@pytest.mark.parametrize(
    ("text", "types", "expected"),
    [
        ("productID,productName,supplierID,price\n1,Chai,7,18\n", "product,supplier", ("1", "7")),
        ("note,customer_sk,qty,item_sk\nhi,1,3,7\n", "customer,item", ("1", "7")),
        ("rank,Users,item id\n5,1,7\n", "user,item", ("1", "7")),
    ],
)
def test_stated_types_find_their_columns(text, types, expected):
    assert data.read(save("edges.csv", text), types=types).node_ids == expected


def test_a_column_with_a_role_is_no_endpoint():
    buys = save("buys.csv", "time,user_id,item_id\n1,ann,hat\n2,bo,cap\n")
    brands = save("brands.csv", "split,brand,item_id\ntrain,acme,hat\ntest,zed,cap\n")
    found = data.read([buys, brands], time="time")
    assert found.schema.relations == (("user", "buys", "item"), ("brand", "brands", "item"))


@pytest.mark.parametrize(
    "text",
    [
        "00010000\t_part_of\t00010500\n00010700\t_has_part\t00010900\n",
        "10\tpart_of\t11\n11\tpart_of\t12\n13\thas_part\t10\n",
        rows(np.arange(600) % 200, np.arange(600) % 7, np.arange(600) * 7 % 200, separator=" "),
    ],
)
def test_triples_ask_for_their_endpoints(text):
    for directed in (False, True):
        with pytest.raises(ValueError, match=r"sender \(--sender\) and receiver"):
            data.read(save("triples.txt", text), directed=directed)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("user_id,friend_id\n" + rows(range(1, 31), [*range(2, 31), 1]), "'friend' and 'user'"),
        ("uid,shop\n" + rows(range(100, 130), "xyz" * 10), "no table joins"),
        ("customer,item_id\n" + rows(range(1, 31), "abc" * 10), "the same ids"),
    ],
)
def test_a_header_that_may_be_another_name_for_a_type_is_refused(second, cause):
    buys = save("buys.csv", "user_id,item_id\n" + rows(range(1, 31), "abc" * 10))
    with pytest.raises(ValueError, match=f"{cause}.*--types"):
        data.read([buys, save("other.csv", second)])


def test_a_friend_with_a_users_name_is_a_user():
    friends = save("knows.csv", "user,friend\nann,bo\nbo,ann\n")
    assert data.read([save("buys.csv", BUYS), friends]).types.nodes == ("user", "item")


DAYS = np.datetime64("2024-01-01", "s") + 86_400 * np.arange(4)
SECONDS = DAYS.astype(int)


def timed(name, column, times):
    return save(name, f"user,item,{column}\n" + rows("abcd", "wxyz", times))


@pytest.mark.parametrize("times", [DAYS, 1000 * SECONDS, 20240101 + np.arange(4), range(4)])
def test_times_in_two_units_are_refused(times):
    files = [timed("buys.csv", "at", SECONDS), timed("views.csv", "at", times)]
    with pytest.raises(ValueError, match="times in different units"):
        data.read(files, time="at")


@pytest.mark.parametrize("times", [DAYS, SECONDS])
def test_a_second_tables_times_must_be_named_or_ignored(times):
    files = [timed("buys.csv", "bought_at", times), timed("clicks.csv", "clicked_at", times)]
    with pytest.raises(ValueError, match="'clicked_at' may hold its times"):
        data.read(files, time="bought_at")
    both = data.read(files, time=["bought_at", "clicked_at"])
    assert not np.isnan(both.inputs["edge_time"]).any()
    one = data.read(files, time="bought_at", ignore="clicked_at")
    assert np.isnan(one.inputs["edge_time"]).mean() == 0.5


def test_relations_have_edge_features_of_their_own():
    buys = save("buys.csv", "user,item,price\nann,hat,3\nbo,cap,5\n")
    views = save("views.csv", "user,item,device\nann,cap,tv\nbo,hat,pc\n")
    found = data.read([buys, views], edge_features=["price", "device"], directed=True)
    assert found.graph.edges.tolist() == [[3, 0, 0], [5, 0, 0], [0, 0, 1], [0, 1, 0]]
    again = data.read([views, buys], schema=as_saved(found.schema))
    assert again.graph.edges.tolist() == found.graph.edges.tolist()


def test_new_files_follow_the_saved_endpoints_or_are_refused():
    nodes = save("nodes.csv", "id,size\n1,5\n2,6\n3,7\n")
    edges = save("edges.csv", "citing,cited,weight\n1,2,0.5\n")
    schema = data.read(edges, nodes, directed=True).schema
    again = data.read(save("new.csv", "weight,Cited,Citing\n2,3,1\n"), nodes, schema=schema)
    assert (again.graph.senders.tolist(), again.graph.receivers.tolist()) == ([0], [2])
    with pytest.raises(ValueError, match="trained with edge weights"):
        data.read(save("new.csv", "citing,cited\n1,3\n"), nodes, schema=schema)
    with pytest.raises(ValueError, match="need the column 'size'"):
        data.read(edges, schema=schema)


def test_frames_are_named_by_a_dict():
    buys, views = (pd.DataFrame({"user": ["ann"], "item": [x]}) for x in ("hat", "cap"))
    found = data.read({"buys": buys, "views": views})
    again = data.read({"views": views, "buys": buys}, schema=found.schema)
    assert edges_by_relation(again) == edges_by_relation(found)


def test_info_prints_the_layout_with_its_evidence(capsys):
    edges = ["--edges", f"bought={save('a.csv', BUYS)}", "--edges", save("returns.csv", RETURNS)]
    printed = command(capsys, "info", *edges).out
    assert "a.csv: edges 'bought' from user to item (the headers name the types)" in printed
    assert "sender: 'user_id' (no other column can hold ids)" in printed


def test_the_real_tables_need_no_flags(real_data):
    acm = real_data("acm")
    found = data.read([acm / "paper_author.csv", acm / "paper_subject.csv"])
    assert dict(zip(found.types.nodes, found.types.counts, strict=True)) == {
        "paper": 4019,
        "author": 7167,
        "subject": 60,
    }
    assert len(data.read(real_data("linqs-cora") / "cora.cites").node_ids) == 2708
    plays = data.read(real_data("lastfm-plays") / "plays.csv", types=("user", "artist"))
    assert plays.types.counts == (1880, 4489)
