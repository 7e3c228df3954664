"""Running the command line, and its flags for the tables in tests/saved."""

from gnnjax.cli import main
from tests.support import SAVED

NODES = ["--edges", SAVED / "edges.csv", "--nodes", SAVED / "nodes.csv"]
MOLECULES = ["--edges", SAVED / "bonds.csv", "--nodes", SAVED / "atoms.csv"]


def command(capsys, *arguments, status=0):
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr()
