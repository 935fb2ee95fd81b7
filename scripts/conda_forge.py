"""Installs conda-forge's packages into a folder, with no root and no conda.

conda_forge.py install LIST FOLDER
conda_forge.py lock LIST            prints the exact build of every package that LIST needs

A list has one requirement to a line, such as "python 3.12.*", and comments after #.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def resolve(requirements: Path) -> list[rattler.RepoDataRecord]:
    lines = (line.partition("#")[0].strip() for line in requirements.read_text().splitlines())
    return await rattler.solve(
        ["conda-forge"],
        [line for line in lines if line],
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )


async def main() -> None:
    match sys.argv[1:]:
        case ["install", requirements, folder]:
            await rattler.install(await resolve(Path(requirements)), folder, show_progress=False)
        case ["lock", requirements]:
            print(f"# Made by: scripts/conda_forge.py lock {requirements}")
            records = await resolve(Path(requirements))
            for line in sorted(f"{r.name.normalized} =={r.version} {r.build}" for r in records):
                print(line)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    asyncio.run(main())
    # A thread of rattler's may still be handing back its result, and would abort an interpreter
    # that is shutting down. So the process ends without that.
    sys.stdout.flush()
    os._exit(0)
