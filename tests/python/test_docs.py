"""Each page's `python` blocks, run in order as one script."""

import re

import pytest

from processes import ROOT


@pytest.mark.parametrize("page", ["jax.md", "python.md", "pytorch.md", "sparse-updates.md"])
def test_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert len(blocks) >= 3
    exec("".join(blocks), {})
