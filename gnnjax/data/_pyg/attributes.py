"""The attributes of PyG's containers, as NumPy arrays."""

from typing import Any

import numpy as np

Attributes = dict[str, Any]

MASK_NAMES = ("train_mask", "val_mask", "test_mask")
# A subclass may offer these as properties, which `keys` does not list.
_USUAL_NAMES = ("x", "y", "edge_index", "edge_weight", "edge_attr", "batch", "ptr", *MASK_NAMES)


def as_numpy(tensor: Any) -> Any:
    """Returns a torch tensor or any array as a dense NumPy array, and None as None."""
    if tensor is None:
        return None
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    tensor = tensor.detach().cpu().to_dense()
    if "bfloat16" in str(tensor.dtype):
        tensor = tensor.float()  # NumPy has no such type
    return np.array(tensor.numpy())


def get_attributes(source: Any) -> Attributes:
    """Returns a new dict of what a `Data` or one store of a `HeteroData` holds, unconverted."""
    names = getattr(source, "keys", None) or vars(source)
    if callable(names):
        names = names()
    attributes = {}
    for name in dict.fromkeys([*names, *_USUAL_NAMES]):
        value = getattr(source, name, None)
        if value is not None and name != "num_nodes":
            attributes[name] = value
    return attributes


def take(attributes: Attributes, name: str) -> Any:
    """Removes an attribute and returns it as a NumPy array, or None if there is none."""
    return as_numpy(attributes.pop(name, None))


def count_rows(value: Any) -> int | None:
    """Returns the length of an array's first axis, or None for a scalar or what is not an array."""
    shape = getattr(value, "shape", ())
    return shape[0] if shape else None


def take_node_arrays(attributes: Attributes, num_nodes: int) -> dict[str, np.ndarray]:
    """Removes the arrays that have a row for each node, and returns them by name."""
    arrays = {}
    for name, value in list(attributes.items()):
        # In `Dataset.inputs`, a name that begins with "edge" promises a row for each edge.
        if count_rows(value) == num_nodes and not name.startswith(("edge", "adj_t")):
            arrays[name] = take(attributes, name)
    return arrays
