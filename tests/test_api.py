"""What a release promises: its names, signatures, flags, recipes' names and parameter paths.

api.json holds them. To record a change, run `python -m tests.test_api`. It refuses to lose
anything that CHANGELOG.md does not name.
"""

import inspect
import json
from pathlib import Path

import jax
import pytest
from flax.traverse_util import flatten_dict

import gnnjax
from gnnjax.cli._main import parsers
from gnnjax.train import MODELS
from gnnjax.train._recipes import load_recipe_tables
from tests.support import random_graph

SNAPSHOT = Path(__file__).with_name("api.json")
NETWORKS = [
    ("GAT", {"residual": True, "norm": "batch", "use_edges": True}),
    ("GAT", {"dynamic": True, "norm": "layer", "use_edges": True}),
    ("GraphBert", {}),
    ("GraphBert", {"layer": "paper", "positions": "sinusoid"}),
    ("ACMP", {"coupling": "gat", "time_factors": (1,)}),
    ("ACMP", {"equation": "authors"}),
    ("GCN", {"norm": "batch"}),
    ("GIN", {}),
    ("MLP", {}),
]


def public():
    """Every public function, class and constant, by its one path."""
    found = {}
    for name in gnnjax.__all__:
        if inspect.ismodule(value := getattr(gnnjax, name)):
            found |= {f"{name}.{each}": getattr(value, each) for each in value.__all__}
        else:
            found[name] = value
    return found


def methods(kind):
    """Those that gnnjax defines, a module's `__call__` among them."""
    own = [
        base
        for base in kind.__mro__[::-1]
        if base.__module__.startswith("gnnjax.") and not base.__name__.startswith("_")
    ]
    return {
        name: getattr(kind, name)
        for base in own
        for name, value in vars(base).items()
        if (name in ("__call__", "__getitem__") or not name.startswith("_"))
        and (inspect.isfunction(value) or isinstance(value, staticmethod | property))
        and name not in getattr(kind, "__dataclass_fields__", ())
    }


def parameters(value):
    """Names, defaults and the keyword-only mark, without annotations."""
    parts = []
    for name, each in inspect.signature(value).parameters.items():
        if name == "self" or (name in ("parent", "name") and hasattr(value, "init_with_output")):
            continue
        if each.kind is each.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = getattr(each.default, "__name__", repr(each.default))
        parts.append(name if each.default is each.empty else f"{name}={default}")
    return parts


def facts_of(value):
    """A positional parameter keeps its place, and any parameter its name and its default."""
    if not callable(value):
        return [] if isinstance(value, property) else list(value)
    parts = parameters(value)
    count = parts.index("*") if "*" in parts else len(parts)
    return [f"{place}: {part}" for place, part in enumerate(parts[:count])] + parts[count + 1 :]


def surface():
    found = {}
    for path, value in public().items():
        found[path] = facts_of(value)
        for name, method in methods(value).items() if inspect.isclass(value) else ():
            found[f"{path}.{name}"] = facts_of(method)
    for command, parser in parsers()[1].items():
        flags = found[f"gnnjax {command}"] = []
        for action in parser._actions:
            name = action.option_strings[-1] if action.option_strings else action.dest
            flags.append(f"{name}={action.default!r}" + " (required)" * action.required)
            flags += [f"{name}: {choice}" for choice in action.choices or ()]
    for model in MODELS:
        found[f"recipes of {model}"] = sorted(
            load_recipe_tables(model).keys() - {"default", "space"}
        )
    graph = random_graph(0, edge_features=1)
    graph = graph._replace(edges=abs(graph.edges))
    for name, settings in NETWORKS:
        inputs = [gnnjax.graph_bert.context(graph, size=2)] * (name == "GraphBert")
        model = getattr(gnnjax.nn, name)(3, **settings)
        variables = flatten_dict(
            jax.eval_shape(model.init, jax.random.key(0), graph, *inputs), sep="/"
        )
        found[f"variables of {name} {settings}"] = [
            f"{k} {list(v.shape)}" for k, v in variables.items()
        ]
    return found


def breaks(promised, found, changelog=""):
    """What a program may have used and has lost, unless the changelog names it in backticks."""
    lost = [(path, "is gone") for path in promised if path not in found]
    for path in promised.keys() & found.keys():
        lost += [(path, f"lost {fact}") for fact in promised[path] if fact not in found[path]]
        if (
            " " not in path and not path.endswith(("NAMES", "MODELS", "METRICS"))
        ) or path.startswith("gnnjax "):
            new = set(found[path]) - set(promised[path])
            required = [
                f for f in new if f.endswith("(required)") or ("=" not in f and " " not in path)
            ]
            lost += [(path, f"now requires {fact}") for fact in required]
    return [f"{path} {what}" for path, what in lost if f"`{path}`" not in changelog]


def test_the_surface_is_as_recorded():
    promised = json.loads(SNAPSHOT.read_text("utf-8"))
    assert surface() == promised, "record the change: python -m tests.test_api"


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        ({}, True),
        ({"f": ["0: a", "b=2"]}, True),
        ({"f": ["0: c=0", "1: a", "b=1"]}, True),
        ({"f": ["0: a", "b=1", "c"]}, True),
        ({"f": ["0: a", "b=1", "c=0"], "g": ["0: x"]}, False),
    ],
)
def test_what_counts_as_a_break(now, broken):
    assert bool(breaks({"f": ["0: a", "b=1"]}, now)) == broken
    assert not breaks({"f": ["0: a", "b=1"]}, now, "Call `f` otherwise.")


if __name__ == "__main__":
    current = surface()
    changelog = (SNAPSHOT.parents[1] / "CHANGELOG.md").read_text("utf-8")
    if faults := breaks(json.loads(SNAPSHOT.read_text("utf-8")), current, changelog):
        raise SystemExit("\n".join(faults))
    SNAPSHOT.write_text(json.dumps(current, indent=1) + "\n", encoding="utf-8")
