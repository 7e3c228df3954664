"""Adds each notebook to the site as a page, with its stored outputs and a link to download it."""

from pathlib import Path

import nbformat
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbformat import NotebookNode

_NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds `notebooks/NAME.md` and `notebooks/NAME.ipynb` for each notebook."""
    for path in sorted(_NOTEBOOKS.glob("*.ipynb")):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
        files.append(File.generated(config, f"notebooks/{path.stem}.md", content=_render(path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Points a page's links at the notebooks' pages. As written, they work in the repository."""
    for path in _NOTEBOOKS.glob("*.ipynb"):
        markdown = markdown.replace(f"(../notebooks/{path.name})", f"(notebooks/{path.stem}.md)")
    return markdown


def _render(path: Path) -> str:
    """Returns a notebook as Markdown."""
    title, *cells = nbformat.read(path, as_version=4).cells
    download = f"[Download this notebook]({path.name}){{ download }}, or see how to "
    download += "[run it on a Colab TPU](../colab.md)."
    paragraphs = [_relink(title.source), download]
    for cell in cells:
        if cell.cell_type == "markdown":
            paragraphs.append(_relink(cell.source))
        else:
            paragraphs.append(f"```python\n{cell.source}\n```")
            paragraphs.extend(map(_render_output, cell.outputs))
    return "\n\n".join(paragraphs)


def _relink(markdown: str) -> str:
    """Points a notebook's links to the manual and to other notebooks at the site's pages."""
    return markdown.replace("](../docs/", "](../").replace(".ipynb)", ".md)")


def _render_output(output: NotebookNode) -> str:
    """Returns one output of a cell as Markdown. The tests allow only printed text and PNGs."""
    if output.output_type == "stream":
        return f"```text\n{output.text.rstrip()}\n```"
    picture = output.data["image/png"].strip()
    return f"![The plot that the code above draws](data:image/png;base64,{picture})"
