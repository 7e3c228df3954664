"""Recognising the Open Graph Benchmark's folders, which look like other formats'."""

from pathlib import Path

from gnnjax.data._file import option


def refuse_ogb_folder(folder: Path) -> None:
    """Rejects a data set of the Open Graph Benchmark, or the folder "raw" inside one."""
    raw = folder / "raw"
    if not raw.is_dir():
        raw = folder
    edge_files = sorted(raw.glob("edge.csv*"))
    has_counts = any(raw.glob("num-node-*.csv*"))
    has_arrays = (raw / "data.npz").exists() and (folder / "split").is_dir()
    if not (has_counts or has_arrays or (edge_files and raw.name == "raw")):
        return
    advice = "load it with the ogb package's dataset for PyG, and pass that to convert.from_pyg"
    # Node numbers restart in each graph of a set, so its file of edges is no graph by itself.
    if edge_files and not any(raw.glob("graph-label.*")):
        advice += f"; or, for its edges alone, give {edge_files[0]} as {option('edges')}"
    raise ValueError(
        f"{folder} is a data set of the Open Graph Benchmark (OGB), which cannot be read directly; "
        f"{advice}"
    )
