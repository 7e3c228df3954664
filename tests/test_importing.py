"""Importing and reading leave the process as it was, and load only what is used."""

import subprocess
import sys

import pytest

PROGRAM = """
import csv, sys
import jax, jraph
limit = csv.field_size_limit()
import gnnjax
assert not {"diffrax", "flax", "optax", "pyarrow"} & {*sys.modules}
open("edges.csv", "w").write('source,target,text\\na,b,"' + "x, " * limit + '"\\n')
assert gnnjax.data.read("edges.csv").node_ids == ("a", "b") and csv.field_size_limit() == limit
gnnjax.train.run(gnnjax.train.Recipe("gcn", epochs=1), gnnjax.data.generate(num_nodes=40))
assert not {"flax.nnx", "numba", "chardet", "pooch", "matplotlib"} & {*sys.modules}
jax.export.register_namedtuple_serialization(jraph.GraphsTuple, serialized_name="jraph.GraphsTuple")
gnnjax.graph.register_for_export()
"""


@pytest.mark.slow
def test_a_first_program(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
