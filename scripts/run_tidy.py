"""Runs clang-tidy on every file of a build, except those that have passed as they are now.

Usage: run_tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@functools.cache
def tidy_version() -> bytes:
    return subprocess.check_output(["clang-tidy", "--version"]).split(b"Host CPU")[0]


def key_of(entry: dict[str, str]) -> str:
    """A hash of all that the verdict depends on, wherever the checkout is."""
    words = shlex.split(entry["command"])
    flags = words[: words.index("-o")]
    rule = subprocess.check_output([*flags, "-M", entry["file"]], cwd=entry["directory"], text=True)
    inputs = [Path(entry["directory"], name) for name in shlex.split(rule.replace("\\\n", ""))[1:]]
    configs = [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    key = hashlib.sha256(tidy_version() + entry["command"].replace(str(ROOT), "").encode())
    for path in [*inputs, *filter(Path.exists, configs)]:
        key.update(digest_of(path))
    return key.hexdigest()


def passes(entry: dict[str, str], build: Path, cache: Path) -> bool:
    stamp = cache / key_of(entry)
    if not stamp.exists():
        command = ["clang-tidy", "--quiet", f"-p={build}", entry["file"]]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.touch()
    return True


def main() -> None:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if "site-packages" not in entry["file"]]  # nanobind's.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda entry: passes(entry, build, cache), entries))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} files are clean")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
