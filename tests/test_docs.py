"""The examples in the README and the manual run as written, and the reference is complete."""

import re
import shlex

import pytest

import gnnjax
from gnnjax.cli._main import parse, parsers
from tests.examples import PAGES, ROOT, agree, find_examples, run_examples

TEXTS = {page.relative_to(ROOT).as_posix(): page.read_text("utf-8") for page in PAGES}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page, text in TEXTS.items() if find_examples(text)])
def test_examples_print_what_the_page_shows(page, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # for the commands, to compile faster
    for example, printed in run_examples(TEXTS[page]):
        assert agree(example["output"] or "", printed), f"{example[0]}\nprinted:\n{printed}"


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("accuracy 0.92 on 600 nodes", True),
        ("accuracy  0.9 on 600 nodes", True),
        ("accuracy 91.0% on 600 nodes", True),
        ("accuracy 80.0% on 600 nodes", False),
        ("accuracy 0.80 on 600 nodes", False),
        ("accuracy nan on 600 nodes", False),
        ("accuracy 0.92 on 601 nodes", False),
        ("loss 0.92 on 600 nodes", False),
        ("", False),
    ],
)
def test_outputs_may_differ_only_by_rounding(printed, expected):
    assert agree("accuracy 0.92 on 600 nodes", printed) == expected


def test_every_command_shown_parses():
    blocks = re.findall(r"^```sh\n(.*?)^```", "".join(TEXTS.values()), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("gnnjax ")]
    assert len(commands) > 30
    for command in commands:
        assert parse(command[1:]).command


def test_the_reference_has_a_page_for_every_public_module():
    for name in gnnjax.__all__:
        assert f"::: gnnjax.{name}\n" in TEXTS[f"docs/reference/{name}.md"]


def test_the_reference_has_every_command_and_flag():
    page = TEXTS["docs/reference/cli.md"]
    flags = set()
    for name, parser in parsers()[1].items():
        assert f"## `gnnjax {name}`" in page
        flags |= set(re.findall(r"--[a-z-]+", parser.format_usage()))
    assert set(re.findall(r"--[a-z][a-z-]+", page)) - {"--help"} == flags
