"""Sphinx's settings. From the repository's root: sphinx-build -W -c docs . build/site

The pages are plain Markdown, so that they also read well on a code host.
"""

import inspect
import re
from typing import Any
from xml.etree import ElementTree

from docutils import nodes
from latex2mathml.converter import convert_to_element
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

import dnc

project = "dnc-jax"
release = dnc.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The source folder is the repository's root, since some pages lie outside docs/.
root_doc = "docs/index"
include_patterns = ["docs/**", "CHANGELOG.md", "benchmarks/README.md", "notebooks/*/README.md"]
exclude_patterns = [".*", "build", "runs"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False  # It would turn the -- of a flag into a dash.

default_role = "code"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"
python_use_unqualified_type_names = True

html_theme = "furo"
html_title = f"{project} {release}"
html_math_renderer = "mathml"
html_show_copyright = False
html_copy_source = False


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Builds the sidebar from the index: a group for each heading, with the pages that it links."""
    if page != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        if links := re.findall(r"\[([^]]+)\]\(([^)#]+\.(?:md|rst))\)", section):
            entries = "\n".join(f"{title} <{path}>" for title, path in links)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def add_inherited_fields(
    app: Sphinx, kind: str, name: str, documented: Any, options: Any, lines: list[str]
) -> None:
    """Lists a class's inherited fields with its own, since most base classes are private."""
    if kind != "class":
        return
    fields: dict[str, str] = {}
    for base in reversed(documented.__mro__):
        section = inspect.cleandoc(base.__doc__ or "").partition("Attributes:\n")[2]
        for entry in re.finditer(r"^    (\w+):.*(\n {8}.*)*", section.split("\n\n")[0], re.M):
            if base is documented or entry[1] in inspect.signature(documented).parameters:
                fields[entry[1]] = entry[0]
    if fields:
        rest = re.sub(r"Attributes:\n(    .*\n?)+", "", "\n".join(lines))
        lines[:] = "\n".join([rest, "", "Attributes:", *fields.values(), ""]).splitlines()


def shorten_types(*arguments: Any) -> tuple[str | None, ...]:
    """Drops the private path of JAX's array type from a signature and its return type."""
    return tuple(text and text.replace("jaxlib._jax.", "") for text in arguments[-2:])


def write_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    """Writes an equation as MathML, which a browser draws with no script and no network."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    math = convert_to_element(node.astext(), display=display)
    # The converter passes an unknown command through as text.
    if unknown := re.findall(r"\\\w+", " ".join(math.itertext())):
        logging.getLogger(__name__).warning("unknown LaTeX: %s", unknown, location=node)
    # Its symbols are character references already, which must not be escaped again.
    writer.body.append(ElementTree.tostring(math, encoding="unicode").replace("&amp;#", "&#"))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", add_inherited_fields, priority=0)  # Before Napoleon.
    app.connect("autodoc-process-signature", shorten_types)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
