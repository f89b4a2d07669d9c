"""The docs name what there is, and their examples run as they are written."""

import re
import shutil

import jax
import pytest
from helpers import GRAPHS, ROOT, SHIPPED

import dnc


def find(page):
    guide = ROOT / "docs" / "guide" / f"{page}.md"
    return guide if guide.exists() else ROOT / "docs" / "reference" / f"{page}.md"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        *("what_is_a_dnc", "own_loop", "variants", "own_training", "tasks", "tokens", "plots"),
        *("graphs", "arrays", "tables", "text", "sparse", "compare"),
    ],
)
def test_a_pages_examples_run_in_order(page):
    shutil.copytree(SHIPPED, "notebooks/checkpoints")
    shutil.copytree(GRAPHS, "notebooks/graphs")
    text = find(page).read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert blocks
    scope = {"__name__": __name__}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        for block in blocks:
            exec(block, scope)


@pytest.mark.parametrize(
    "module, page",
    [
        ("", "api"),
        ("addressing", "models"),
        ("losses", "own_training"),
        ("tasks", "tasks"),
        ("plot", "plots"),
    ],
)
def test_every_public_name_is_on_its_page(module, page):
    names = pytest.importorskip(f"dnc.{module}", exc_type=ImportError) if module else dnc
    words = set(re.findall(r"\w+", find(page).read_text("utf-8")))
    assert not set(names.__all__) - words


def test_every_link_leads_somewhere():
    for page in ROOT / "README.md", *ROOT.glob("docs/**/*.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors, (page.name, anchor)
