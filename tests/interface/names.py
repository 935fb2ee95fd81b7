"""The lists in this folder hold the names that the manual shows, which programs may rely on.

A line leaves its list only with an upgrade step in CHANGELOG.md. Any other name may change freely.
"""

import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORD = re.compile(r"--[\w-]+|\w+")


def words_shown():
    """Those in the code of the users' pages."""
    pages = {ROOT / "README.md", *ROOT.glob("docs/*.md")}
    pages -= {ROOT / "docs/architecture.md", ROOT / "docs/internals.md"}
    code = [re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL) for page in pages]
    return {word for spans in code for span in spans for word in WORD.findall(span)}


def require_listed(kind, found, name_in):
    """`name_in` gives the part of a line that the manual must show for the line to count."""
    shown = words_shown()
    promised = {line for line in found if set(WORD.findall(name_in(line))) <= shown}
    path = Path(__file__).with_name(f"{kind}.txt")
    listed = set(path.read_text().splitlines())
    gone, new = sorted(listed - set(found)), sorted(promised - listed)
    assert not gone, f"Programs may use these, so they must keep working: {gone}"
    assert not listed - promised, f"The manual no longer shows these: {sorted(listed - promised)}"
    if os.environ.get("ROWMILL_ADD_NAMES"):
        path.write_text("".join(f"{line}\n" for line in sorted(promised)))
    else:
        assert not new, f"The manual promises these too. Run with ROWMILL_ADD_NAMES=1: {new}"
