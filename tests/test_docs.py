"""The Python examples in the README and the manual run as written."""

import re
import shlex
from pathlib import Path

import pytest

from gnnjax.cli._main import parse

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), namespace)


def test_every_command_shown_parses():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages).replace("\\\n", " ")
    commands = re.findall(r"^    gnnjax ((?:(?!\[[A-Z-]|\|).)+)$", text, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        assert parse(shlex.split(command)).command
