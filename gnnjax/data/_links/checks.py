"""Checking that the edge weights and times allow a valid split of the links."""

import numpy as np

from gnnjax._arrays import Tensor, is_float
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import option

_CALENDAR_FROM = 1000  # smaller times may count steps, and one relation's may all come early
_APART = 10  # times on a calendar are in another unit if all are so many times the others
_FAR_APART = 500  # and any times are, if the latest are so many times the others' latest


def check_weights_are_positive(dataset: Dataset, is_link: np.ndarray, relation: int) -> None:
    """Rejects a weight of 0 or less on an edge in the mask `is_link`, of this `relation`."""
    weights = _find_weights(dataset, relation)
    if weights is None:
        return
    faulty = weights[is_link & (weights <= 0)]
    if len(faulty):
        raise ValueError(
            f"{len(faulty):,} of the edges to predict have a weight of 0 or less, such as "
            f"{faulty[0]:g}, so they may not be real links; remove those rows, move them to a "
            f"separate relation, or set {option('weight')} to none to predict every edge"
        )


def check_times(dataset: Dataset, edge_types: np.ndarray, relation: int) -> None:
    """Rejects times by which training could see the future, or would lose the past.

    `edge_types` has each edge's relation, and `relation` is the one to predict.
    """
    times = np.asarray(dataset.inputs["edge_time"], np.float64)
    link_times = times[edge_types == relation]
    num_missing = np.isnan(link_times).sum()
    if num_missing:
        raise ValueError(
            f"{num_missing:,} of the links to predict have no time; give each link a time, or "
            "remove those links"
        )
    if dataset.types is None or len(link_times) == 0:
        return

    predicted = dataset.types.edges[relation][1]
    for index, (_, name, _) in enumerate(dataset.types.edges):
        is_own = edge_types == index
        own_times = times[is_own]
        is_missing = np.isnan(own_times)
        if is_missing.all():
            _check_no_input_holds_times(dataset, is_own, name, link_times)
        elif is_missing.any():
            raise ValueError(
                f"{is_missing.sum():,} edges of {name!r} have no time, so they could leak the "
                'future into training; give all its edges an "edge_time", or remove those that '
                "have none"
            )
        elif _differ_in_unit(own_times, link_times):
            raise ValueError(
                f"{predicted!r} and {name!r} have times in different units, such as "
                f'{link_times.max():g} and {own_times.max():g}; give "edge_time" in one unit'
            )


def _find_weights(dataset: Dataset, relation: int) -> np.ndarray | None:
    """Returns the column [E] of `graph.edges` that has the relation's weights, or else None.

    It covers all relations' edges. A vector of floats is always taken for weights. A matrix has
    them only if the schema shows that the relation's table had weights and no other features.
    """
    edges = dataset.graph.edges
    if not (isinstance(edges, Tensor) and is_float(edges)):
        return None
    if edges.ndim == 1:
        return np.asarray(edges)
    schema = dataset.schema
    if schema is None or schema.layout is None or not schema.relation_columns:
        return None

    # Beside another table's features, each table's weights are a column of features too.
    column = 0
    for index, table in enumerate(schema.layout.edge_tables):
        width = sum(each.num_features for each in schema.get_edge_columns(index))
        has_weights = width == 0 and bool(table.find("weight"))
        if index == relation and has_weights:
            return np.asarray(edges)[:, column]
        column += 1 if has_weights else width
    return None


def _differ_in_unit(first: np.ndarray, second: np.ndarray) -> bool:
    """Tells whether two relations' times are too far apart to have one unit.

    By magnitude, they are if one's largest is over 500 times the other's largest, or if all of one
    are over 1,000 and over 10 times the other's largest. They never are if one is all zeros, or has
    an infinite time. Neither array may be empty.
    """
    magnitudes = [np.abs(first), np.abs(second)]
    smaller, larger = sorted(magnitudes, key=np.max)
    if smaller.max() == 0 or not np.isfinite(larger.max()):
        return False  # 0 and infinity mean "always" or "never" in any unit
    if larger.min() > max(_APART * smaller.max(), _CALENDAR_FROM):
        return True
    return bool(larger.max() > _FAR_APART * smaller.max())


def _check_no_input_holds_times(
    dataset: Dataset, is_own: np.ndarray, name: str, link_times: np.ndarray
) -> None:
    """Rejects a relation without times if another of its inputs looks like times.

    `is_own` masks the edges of that relation, which the error calls `name`. A numeric vector of the
    edges looks like times if its median there is in the range of `link_times`, widened on each side
    by its own length. No error is raised if the widened range begins below 1,000.
    """
    span = np.ptp(link_times)
    earliest = link_times.min() - span
    latest = link_times.max() + span
    if earliest < _CALENDAR_FROM or not is_own.any():
        return  # any small numbers would look like such times
    for key, values in dataset.inputs.items():
        values = np.asarray(values)
        if not key.startswith("edge") or values.ndim != 1 or values.dtype.kind not in "iuf":
            continue
        if earliest <= np.median(values[is_own]) <= latest:
            raise ValueError(
                f'{name!r} has no "edge_time", but its {key!r} may hold its times, and its future '
                'edges would then leak into training; pass the times as "edge_time"'
            )
