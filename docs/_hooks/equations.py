"""Typesets the manual's LaTeX as MathML, which browsers draw with no script and no network."""

import html
import re

from latex2mathml.converter import convert

# The Markdown extension pymdownx.arithmatex finds the equations, and wraps them like this.
_INLINE = re.compile(r'<span class="arithmatex">\\\((.*?)\\\)</span>', re.DOTALL)
_DISPLAY = re.compile(r'<div class="arithmatex">\\\[(.*?)\\\]</div>', re.DOTALL)


def on_page_content(content: str, **_: object) -> str:
    """Replaces each equation in a page's HTML."""
    content = _INLINE.sub(_typeset_inline, content)
    return _DISPLAY.sub(_typeset_display, content)


def _typeset_inline(match: re.Match[str]) -> str:
    return convert(html.unescape(match[1]))


def _typeset_display(match: re.Match[str]) -> str:
    equation = convert(html.unescape(match[1]), display="block")
    return f'<div class="equation">{equation}</div>'
