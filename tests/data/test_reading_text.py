"""A column of free text becomes a bag of words."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from gnnjax import data
from gnnjax.data._schema import schema_from_json
from tests.data.tables import features_of

WORDS = ["Refund", "café", "late", "parcel", "ÜBER", "box", "42", "red", "never", "came"]
EDGES = pd.DataFrame({"source": [0], "target": [1]})


def titles(count, seed=0):
    rng = np.random.default_rng(seed)
    marks = [" ", ", ", " - ", "! "]
    return [rng.choice(marks).join(rng.choice(WORDS, 5)) + f" only{i}" for i in range(count)]


def read(texts, **options):
    nodes = pd.DataFrame({"id": range(len(texts)), "size": 2.5, "title": texts, "ok": True})
    return data.read(EDGES, nodes, **options)


@pytest.mark.parametrize("count", [40, 300])
def test_words_are_those_that_scikit_learn_finds(count, monkeypatch):
    monkeypatch.setattr("gnnjax.data._columns.words._ROWS_PER_BLOCK", 32)
    texts = [*titles(count), ""]
    vectorizer = CountVectorizer(binary=True, min_df=2)
    expected = vectorizer.fit_transform(texts).toarray()
    found = read(texts)
    assert found.schema.columns[1].words == tuple(vectorizer.get_feature_names_out())
    assert features_of(found).tolist() == [[2.5, *row, 1] for row in expected]


def test_new_rows_use_the_saved_vocabulary():
    schema = read(titles(50)).schema
    schema = schema_from_json(json.loads(json.dumps(dataclasses.asdict(schema))))
    found = read(["cafe\u0301 unheard-of", "RED red"], schema=schema)
    words = np.array(schema.columns[1].words)
    assert [words[row[1:-1] > 0].tolist() for row in features_of(found)] == [["café"], ["red"]]


def test_text_without_spaces_has_a_word_for_each_character():
    rng = np.random.default_rng(0)
    found = read(["".join(rng.choice([*"退款包裹太慢"], 6)) for _ in range(40)])
    assert sorted(found.schema.columns[1].words) == sorted("退款包裹太慢")


def test_categories_and_codes_stay_what_they_were_unless_text_is_asked_for():
    towns = ["New York", "Los Angeles", "New Delhi"] * 20
    assert read(towns).schema.columns[1].categories == tuple(sorted(towns[:3]))
    assert read(towns, text="title").schema.columns[1].words == tuple(
        sorted({*" ".join(towns).lower().split()})
    )
    codes = [f"ab-{i % 7}-x{i}" for i in range(300)]
    assert [column.name for column in read(codes).schema.columns] == ["size", "ok"]
