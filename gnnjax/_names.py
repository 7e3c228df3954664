"""The names by which models, data sets, metrics and studies are chosen.

They stand apart from what they name, so that the command line can list them without importing JAX.
"""

# Each model's class in `gnnjax.nn`. Its recipes are in `train/_recipes/named/NAME.toml`.
MODEL_CLASSES = {
    "gat": "GAT",
    "graph-bert": "GraphBert",
    "acmp": "ACMP",
    "gcn": "GCN",
    "gin": "GIN",
    "mlp": "MLP",
}
MODELS = tuple(MODEL_CLASSES)
"""The names of the models that a recipe or the command line can train."""

# The data sets, by the way in which `data.load` reads them.
CITATIONS = ("cora", "citeseer", "pubmed")
GRAPH_BERTS_CORA = "cora-graph-bert"
GEOM_GCN = ("texas", "wisconsin", "cornell", "cornell-2021", "actor")
HETEROPHILOUS = ("minesweeper", "tolokers", "chameleon-filtered")
TU = ("mutag", "proteins", "nci1")
DATASETS = ("demo", "generated", *CITATIONS, GRAPH_BERTS_CORA, *GEOM_GCN, *HETEROPHILOUS, *TU)

# Each metric is the function of that name in `tasks/_scores.py`, and "@" gives it its `k`.
METRICS = (
    *("accuracy", "micro_f1", "macro_f1", "roc_auc", "average_precision", "mrr"),
    *("rmse", "mae", "r2"),
    *(f"hits@{k}" for k in (1, 3, 10, 20, 50, 100)),
    *(f"recall@{k}" for k in (10, 20, 50)),
    *(f"ndcg@{k}" for k in (10, 20, 50)),
)

# Each study but "energy" has its rows in `studies.py`.
STUDIES = (
    "energy",
    "over-smoothing",
    "beta",
    "terms",
    "residual",
    "embedding",
    "roles",
    "context-size",
    "pretraining",
    "depth",
)
