"""Writes docs/reference.md from the docstrings. Run it after changing one."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import gnnjax

PAGE = Path(__file__).with_name("reference.md")
_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Raises|Example):\n((?:(?: {4}.*)?(?:\n|$))+)", re.M
)


def public() -> dict[str, Any]:
    """Every public function, class and constant, by its one path."""
    found = {}
    for name in gnnjax.__all__:
        if inspect.ismodule(value := getattr(gnnjax, name)):
            found |= {f"{name}.{each}": getattr(value, each) for each in value.__all__}
        else:
            found[name] = value
    return found


def methods(kind: type) -> dict[str, Any]:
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


def parameters(value: Any) -> list[str]:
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


def _markdown(docstring: str | None) -> str:
    def section(match: re.Match) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        if title == "Returns":
            return f"Returns: {body}\n\n"
        items = re.sub(r"^(\w+): ", r"- `\1`: ", body.replace("\n    ", " "), flags=re.M)
        return "Raises:\n\n" * (title == "Raises") + items + "\n\n"

    return (
        _SECTION.sub(section, inspect.cleandoc(docstring or "") + "\n")
        .replace("::\n", ":\n")
        .strip()
    )


def _entry(level: str, path: str, value: Any) -> list[str]:
    if isinstance(value, property):
        return [f"{level} `{path}`", _markdown(value.__doc__)]
    if not callable(value):
        return [f"{level} `{path}`", ", ".join(f"`{each}`" for each in value)]
    call = f"{path}({', '.join(parameters(value))})"
    wrapped = textwrap.fill(call, 96, subsequent_indent="    ", break_on_hyphens=False)
    parts = [f"{level} `{path}`", f"```text\n{wrapped}\n```", _markdown(value.__doc__)]
    for name, method in methods(value).items() if inspect.isclass(value) else ():
        parts += _entry("####", f"{path}.{name}", method)
    return parts


def render() -> str:
    parts = ["# API reference", "Made from the docstrings by `python docs/make_reference.py`."]
    heading = None
    for path, value in sorted(
        public().items(), key=lambda item: (item[0].rpartition(".")[0], item[0].lower())
    ):
        if (module := f"gnnjax.{path}".rpartition(".")[0]) != heading:
            parts += [
                f"## `{(heading := module)}`",
                _markdown(importlib.import_module(module).__doc__),
            ]
        parts += _entry("###", path, value)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
