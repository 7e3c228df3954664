"""Runs the examples in the README and the manual, and records their outputs.

Every `python` block runs, in one namespace per page. A `sh` block runs only if it has an output.
An output is a `text` block that directly follows its example, and shows the standard output.

After you change an example, record its page's outputs again:

    python -m tests.examples docs/getting-started.md
"""

import contextlib
import io
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_EXAMPLE = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
_DECIMAL = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?%?")


def find_examples(text):
    """Returns the matches of the examples that run."""
    matches = _EXAMPLE.finditer(text)
    return [each for each in matches if each["language"] == "python" or each["output"] is not None]


def run_examples(text):
    """Runs a page's examples in an empty folder, and yields each one with what it printed."""
    namespace = {"__name__": __name__}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("docs").symlink_to(ROOT / "docs")  # for the commands that name a file of the clone
        for example in find_examples(text):
            if example["language"] == "python":
                yield example, _run_python(example["code"], namespace)
            else:
                yield example, _run_shell(example["code"])


def agree(shown, printed):
    """Tells whether two outputs have the same words and integers, and nearly the same decimals.

    Another processor rounds differently, and training magnifies that.
    """
    if _DECIMAL.sub("#", shown).replace(" ", "") != _DECIMAL.sub("#", printed).replace(" ", ""):
        return False
    pairs = zip(_read_decimals(shown), _read_decimals(printed), strict=True)
    return all(math.isclose(a, b, rel_tol=0.05, abs_tol=0.05) for a, b in pairs)


def record(page):
    """Rewrites a page with the outputs that its examples print now."""
    text = page.read_text("utf-8")
    # From the last example to the first, so that the earlier positions stay valid.
    for example, printed in reversed(list(run_examples(text))):
        block = f"```{example['language']}\n{example['code']}```\n"
        if printed:
            block += f"\n```text\n{printed}```\n"
        text = text[: example.start()] + block + text[example.end() :]
    page.write_text(text, "utf-8")


def _read_decimals(text):
    """Yields the decimal numbers in a text, with percentages as fractions."""
    for number in _DECIMAL.findall(text):
        yield float(number[:-1]) / 100 if number.endswith("%") else float(number)


def _run_python(code, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, "example", "exec"), namespace)
    return printed.getvalue()


def _run_shell(code):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-e", "-c", code],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return done.stdout


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        print(page.relative_to(ROOT), file=sys.stderr)
        record(page)
