"""An MkDocs hook that turns equations into MathML, so that the site needs no script or network."""

import html
import re

from latex2mathml.converter import convert

_EQUATION = re.compile(r'<(span|div) class="arithmatex">\s*\\[(\[](.*?)\\[)\]]\s*</\1>', re.DOTALL)


def on_page_content(content: str, **_: object) -> str:
    def mathml(match: re.Match[str]) -> str:
        if match[1] == "span":
            return convert(html.unescape(match[2]))
        block = convert(html.unescape(match[2]), display="block")
        return f'<div style="overflow:auto hidden;padding:0.3em 0;font-size:1.1em">{block}</div>'

    return _EQUATION.sub(mathml, content)
