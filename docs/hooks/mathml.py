"""An MkDocs hook that turns equations into MathML, so that the site needs no script or network."""

import html
import re

from latex2mathml.converter import convert

_EQUATION = re.compile(r'<(span|div) class="arithmatex">\s*\\[(\[](.*?)\\[)\]]\s*</\1>', re.DOTALL)
# The converter sets these as letters or as stretchy bars, which browsers space badly.
_SPACING = {
    "<mi>&#x0007E;</mi>": "<mo>&#x0223C;</mo>",
    "<mi>log</mi>": '<mo lspace="0.1em" rspace="0.17em">log</mo>',
    "<mo>&#x02016;</mo>": "<mi mathvariant='normal'>&#x02016;</mi>",
}


def _mathml(match: re.Match[str]) -> str:
    inline = match[1] == "span"
    math = convert(html.unescape(match[2]), display="inline" if inline else "block")
    for converted, spaced in _SPACING.items():
        math = math.replace(converted, spaced)
    return math if inline else f'<div class="equation">{math}</div>'


def on_page_content(content: str, **_: object) -> str:
    return _EQUATION.sub(_mathml, content)
