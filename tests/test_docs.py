"""The examples in the docs run as they are written."""

import re

import jax
import pytest
from helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("page", ["what_is_a_dnc", "own_loop", "variants"])
def test_a_pages_examples_run_in_order(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert blocks
    scope = {"__name__": __name__}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        for block in blocks:
            exec(block, scope)
