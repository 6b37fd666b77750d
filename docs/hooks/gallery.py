"""An MkDocs hook that runs the gallery's examples, and puts each one's plot below it."""

import io
import re

from matplotlib import pyplot
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    gallery = files.src_uris["gallery.md"]
    names: dict[str, object] = {}
    pyplot.switch_backend("agg")

    def with_plot(example: re.Match[str]) -> str:
        exec(compile(example[1], "gallery.md", "exec"), names)
        if not pyplot.get_fignums():
            return example[0]
        plots = " and ".join(dict.fromkeys(re.findall(r"tr\.plots\.(\w+)", example[1])))
        path, picture = f"images/gallery-{example.start()}.png", io.BytesIO()
        pyplot.savefig(picture, format="png", dpi=100)
        pyplot.close("all")
        files.append(File.generated(config, path, content=picture.getvalue()))
        return f"{example[0]}\n\n![The plot drawn by {plots}]({path})"

    gallery.content_string = _EXAMPLE.sub(with_plot, gallery.content_string)
    return files
