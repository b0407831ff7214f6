"""Sphinx's settings. `make docs` builds the site, which works offline.

The site is laid out like the repository, so that one link serves in both.
"""

import re
import tomllib
from pathlib import Path

from sphinx.application import Sphinx

ROOT = Path(__file__).resolve().parents[2]

project = "leakgauge"
release = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
exclude_patterns = [".*", "site", "build"]
myst_heading_anchors = 4
smartquotes = False  # It would make a dash of a flag's two hyphens.
html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_show_copyright = html_copy_source = html_use_index = False


def add_menu(_: Sphinx, page: str, source: list[str]) -> None:
    """The menu is the manual's table of contents, with a section for each of its headings."""
    if page != root_doc:
        return
    contents = (ROOT / "docs" / "README.md").read_text(encoding="utf-8")
    source[0] += "\n```{toctree}\n:hidden:\nContents <docs/README>\n```\n"
    for title, text in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", contents, re.MULTILINE):
        pages = "".join(f"docs/{path}\n" for path in re.findall(r"\]\(([\w./-]+)\.md\)", text))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n{pages}```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_menu)
