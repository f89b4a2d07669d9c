"""Every benchmark runs at a tiny size, and the published pages follow their templates."""

import os
import re
import string
import subprocess
import sys

import pytest
from helpers import ROOT

BENCHMARKS = sorted(script.stem for script in ROOT.glob("benchmarks/*.py"))
TEMPLATES = {
    file.name.removesuffix(".md.in"): file for file in ROOT.glob("benchmarks/templates/*.md.in")
}
CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()


def assert_follows(page, template):
    """Checks that a page is its template, with some text in place of each field."""
    first, *others = [text for text, *_ in string.Formatter().parse(template.read_text("utf-8"))]
    assert page.startswith(first)
    position = len(first)
    for text in others:
        found = page.find(text, position + 1)
        assert found >= 0, f"The page lacks this text of {template.name}:\n{text}"
        position = found + len(text)
    assert page.endswith(others[-1])


def published():
    return {file: file.stat().st_mtime_ns for file in ROOT.glob("docs/**/*")}


@pytest.mark.parametrize("name", sorted(TEMPLATES))
def test_a_published_page_follows_its_template(name):
    assert name in BENCHMARKS
    assert_follows((ROOT / f"docs/results/{name}.md").read_text("utf-8"), TEMPLATES[name])


@pytest.mark.slow
@pytest.mark.skipif(len(CORES) < 2, reason="needs Linux, and two cores")
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_runs_at_a_tiny_size(name, tmp_path, kernel):
    before = published()
    done = subprocess.run(
        [sys.executable, ROOT / f"benchmarks/{name}.py"],
        env=os.environ | {"TINY_BENCHMARK": str(tmp_path), "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert published() == before
    page = done.stdout
    if name in TEMPLATES:
        page = (tmp_path / f"tiny/results/{name}.md").read_text("utf-8")
        assert_follows(page, TEMPLATES[name])
        assert any(tmp_path.glob("tiny/figures/*.png")) == ("../figures/" in page)
    assert re.search(r"^\| --- .*\n\|.*\d", page, re.M), "no table has a figure"
    assert not re.search(r"\b(nan|inf)\b", page)
