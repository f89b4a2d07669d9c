"""The docs name what there is, and their examples run as they are written."""

import json
import re
import shutil

import jax
import pytest
from helpers import GRAPHS, ROOT, SHIPPED

import dnc

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *ROOT.glob("notebooks/*/README.md")]
PAGES.append(ROOT / "benchmarks" / "README.md")
# These pages' examples are outlines, or need TensorFlow.
NOT_RUN = "docs/reference/api.md", "docs/reference/models.md"


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    """Returns a page's Markdown without its code blocks, or a notebook's Markdown cells."""
    text = page.read_text("utf-8")
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        return "\n".join("".join(cell["source"]) for cell in cells)
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def leads_somewhere(target, anchor):
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.M)
    return anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in sorted(PAGES) if examples(page) and name(page) not in NOT_RUN],
    ids=name,
)
def test_a_pages_examples_run_in_order(page):
    shutil.copytree(SHIPPED, "notebooks/checkpoints")
    shutil.copytree(GRAPHS, "notebooks/graphs")
    scope = {"__name__": __name__}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        for block in examples(page):
            exec(block, scope)


@pytest.mark.parametrize(
    "module, page",
    [
        ("", "reference/api.md"),
        ("addressing", "reference/models.md"),
        ("losses", "guide/own_training.md"),
        ("tasks", "reference/tasks.md"),
        ("plot", "guide/plots.md"),
    ],
)
def test_every_public_name_is_on_its_page(module, page):
    names = pytest.importorskip(f"dnc.{module}", exc_type=ImportError) if module else dnc
    words = set(re.findall(r"\w+", (DOCS / page).read_text("utf-8")))
    assert not set(names.__all__) - words


def test_every_link_leads_somewhere():
    broken = [
        f"{name(page)}: {file}#{anchor}"
        for page in [*PAGES, *ROOT.glob("notebooks/*.ipynb")]
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
        if not leads_somewhere(page.parent / file if file else page, anchor)
    ]
    assert not broken


def test_every_page_that_the_source_names_exists():
    folders = "dnc", "tasks", "benchmarks"
    sources = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    broken = [
        f"{name(source)}: {page}#{anchor}"
        for source in [*sources, *ROOT.glob("*.py"), *PAGES]
        for page, anchor in re.findall(
            r"\b(docs/[a-z_/]+\.md)#?([\w-]*)", source.read_text("utf-8")
        )
        if not leads_somewhere(ROOT / page, anchor)
    ]
    assert not broken


def test_the_readme_is_short():
    assert len((ROOT / "README.md").read_text("utf-8").split()) < 1000
