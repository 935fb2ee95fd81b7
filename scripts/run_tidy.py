"""Runs clang-tidy on all the sources of a build, except those that have passed as they are now.

Nearly all of its time goes to the libraries' headers, so the sources that a target compiles
together are checked as one file. They are copied into it and not included, because some checks
look only at the main file.

Usage: run_tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Unit:
    """What one run of clang-tidy checks. `file` is the one source, or holds all of them."""

    file: Path
    command: list[str]
    sources: list[Path] = field(default_factory=list)

    def place_of(self, line: int) -> str:
        """The source and line from which a line of `file` was copied."""
        for source in self.sources:
            count = source.read_text().count("\n")
            if line <= count:
                break
            line -= count
        return f"{source}:{line}"


def units_of(build: Path) -> list[Unit]:
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        words = shlex.split(entry["command"])
        command = words[: words.index("-o")]
        sources = [file]
        if file.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.*)"', file.read_text())]
            file = file.with_name("all.cc")
            command += ["-idirafter", str(sources[0].parent)]
        if not any("site-packages" in source.parts for source in sources):  # Those are nanobind's.
            units.setdefault(file, Unit(file, command)).sources += sources
    for unit in units.values():
        if unit.sources != [unit.file]:
            unit.sources.sort()
            unit.file.write_text("".join(source.read_text() for source in unit.sources))
    return sorted(units.values(), key=lambda unit: -unit.file.stat().st_size)


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@functools.cache
def tidy_version() -> bytes:
    return subprocess.check_output(["clang-tidy", "--version"]).split(b"Host CPU")[0]


def key_of(unit: Unit) -> str:
    """A hash of all that the verdict depends on, wherever the checkout is."""
    rule = subprocess.check_output([*unit.command, "-M", unit.file], text=True)
    inputs = map(Path, shlex.split(rule.replace("\\\n", ""))[1:])
    key = hashlib.sha256(tidy_version() + " ".join(unit.command).replace(str(ROOT), "").encode())
    for path in [*inputs, ROOT / ".clang-tidy"]:
        key.update(digest_of(path))
    return key.hexdigest()


def passes(unit: Unit, cache: Path) -> bool:
    stamp = cache / key_of(unit)
    if stamp.exists():
        return True
    tidy = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(unit.file)]
    result = subprocess.run([*tidy, "--", *unit.command[1:]], capture_output=True, text=True)
    if result.returncode != 0:
        place = re.compile(re.escape(str(unit.file)) + r":(\d+)")
        findings = result.stdout or result.stderr
        print(place.sub(lambda match: unit.place_of(int(match[1])), findings), flush=True)
        return False
    stamp.touch()
    return True


def main() -> None:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    units = units_of(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda unit: passes(unit, cache), units))
    checked = sum(len(unit.sources) for unit in units)
    print(f"clang-tidy: {checked} files in {len(units)} units, {verdicts.count(False)} with faults")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
