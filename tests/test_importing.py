"""Importing and reading leave the process as it was, and load only what is used."""

import subprocess
import sys

import pytest

import gnnjax
from gnnjax import _names
from gnnjax.data._named import geom_gcn

PROGRAM = """
import csv, sys
import jax, jraph
limit = csv.field_size_limit()
import gnnjax
assert not {"diffrax", "flax", "optax", "pyarrow"} & {*sys.modules}
open("edges.csv", "w").write('source,target,text\\na,b,"' + "x, " * limit + '"\\n')
assert gnnjax.data.read("edges.csv").node_ids == ("a", "b") and csv.field_size_limit() == limit
gnnjax.train.run(gnnjax.train.Recipe("gcn", epochs=1), gnnjax.data.generate(num_nodes=40))
assert not {"diffrax", "flax.nnx", "numba", "chardet", "pooch", "matplotlib"} & {*sys.modules}
jax.export.register_namedtuple_serialization(jraph.GraphsTuple, serialized_name="jraph.GraphsTuple")
gnnjax.graph.register_for_export()
"""


@pytest.mark.slow
def test_a_first_program(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


COMMAND = """
import contextlib, sys
from gnnjax.cli import main
with contextlib.suppress(SystemExit):
    main()
print("modules:", *sys.modules)
"""


def list_imports(*arguments):
    """Runs a command in a new process, and returns the modules that it imported."""
    command = [sys.executable, "-c", COMMAND, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(done.stdout.partition("modules:")[2].split())


@pytest.mark.parametrize("arguments", ["--help", "train --help", "train gat --epoch 1", "tune x"])
def test_help_and_mistakes_import_no_numerical_library(arguments):
    imported = list_imports(*arguments.split())
    assert "argparse" in imported
    assert not {"jax", "numpy", "scipy"} & imported


@pytest.mark.slow
def test_training_a_gat_imports_only_what_it_uses():
    imported = list_imports("train", "gat", "--set", "epochs=1")
    assert "gnnjax.gat" in imported
    unused = {"diffrax", "equinox", "numba", "pyarrow", "pooch", "chardet", "matplotlib"}
    unused |= {"gnnjax.acmp", "gnnjax.plot", "flax.nnx", "scipy.linalg", "scipy.special"}
    assert not unused & imported


@pytest.mark.parametrize("package", [gnnjax, gnnjax.data, gnnjax.graph_bert, gnnjax.nn])
def test_a_package_that_imports_on_use_acts_as_any_other(package):
    assert dir(package) == sorted(package.__all__)
    assert all(hasattr(package, name) for name in package.__all__)
    with pytest.raises(AttributeError, match="has no attribute 'missing'"):
        package.missing  # noqa: B018


def test_the_names_that_the_command_offers_are_those_of_the_tables():
    assert ("energy", *gnnjax.studies._STUDIES) == _names.STUDIES
    assert tuple(geom_gcn._UPSTREAM) == _names.GEOM_GCN
