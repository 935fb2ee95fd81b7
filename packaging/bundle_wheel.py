"""Makes one wheel that carries its libraries from the plain wheels of each Python.

The process that imports rowmill may hold other copies of the same libraries: PyTorch brings a C++
library, pyarrow an Arrow, and grpcio a gRPC. So each library gets a private file name and each of
its symbols a private name, and the loader cannot take one copy for another in any import order.
auditwheel does not do the second, and does not carry the C++ library, which glibc 2.28's systems
have only in versions too old for gRPC.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

TAGS = {"python": "cp311", "abi": "abi3", "platform": "manylinux_2_28_x86_64"}

# What the system provides, with the newest symbol versions that manylinux_2_28 promises. libgcc_s
# unwinds exceptions, of which a process must have one copy.
SYSTEM_LIBRARY = re.compile(r"(ld-linux-x86-64|lib(c|dl|gcc_s|m|pthread|resolv|rt|util))\.so\.\d")
NEWEST_VERSIONS = {"GLIBC": (2, 28), "GCC": (7, 0, 0)}

# These are looked up by name when the program runs.
ENTRY_POINTS = {
    "PyInit__core",
    "RowmillArrowLibrary",
    "RowmillNewInvertedFile",
    "arrow_filesystem_get_registry",
}


class Library:
    """What a shared library needs and what it defines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            elf = ELFFile(file)
            tags = elf.get_section_by_name(".dynamic").iter_tags
            self.needed: list[str] = [tag.needed for tag in tags("DT_NEEDED")]
            self.soname: str = next((tag.soname for tag in tags("DT_SONAME")), path.name)
            self.defined: set[str] = {
                symbol.name
                for symbol in elf.get_section_by_name(".dynsym").iter_symbols()
                if symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS") and symbol.name
            }
            needs = elf.get_section_by_name(".gnu.version_r")
            self.system_versions: set[str] = {
                version.name
                for library, versions in (needs.iter_versions() if needs else ())
                if SYSTEM_LIBRARY.fullmatch(library.name)
                for version in versions
            }

    def check_portable(self) -> None:
        for version in self.system_versions:
            family, _, number = version.partition("_")
            if tuple(map(int, number.split("."))) > NEWEST_VERSIONS[family]:
                sys.exit(f"{self.path.name} needs {version}, which {TAGS['platform']} lacks")


def private_file_name(name: str) -> str:
    is_ours = name.startswith(("_core.", "librowmill_"))
    return name if is_ours or SYSTEM_LIBRARY.fullmatch(name) else f"rowmill-{name}"


def copy_in_libraries(package: Path, prefix: Path) -> list[Library]:
    """The package's libraries, after all that they need has been copied beside them."""
    libraries = [Library(path) for path in sorted(package.glob("*.so*"))]
    for library in libraries:  # The list grows as it is walked.
        for place, name in enumerate(library.needed):
            if SYSTEM_LIBRARY.fullmatch(name) or (package / name).exists():
                continue
            # One library may go by several names: libblas and liblapack are both OpenBLAS.
            library.needed[place] = own = Library(prefix / "lib" / name).soname
            if own != name:
                subprocess.run(
                    ["patchelf", "--replace-needed", name, own, library.path], check=True
                )
            if not (package / own).exists():
                libraries.append(Library(Path(shutil.copy(prefix / "lib" / own, package))))
    return libraries


def give_highway_new_libgcc(package: Path, prefix: Path) -> None:
    """Highway converts half floats with a function that older libgcc_s lack.

    The system's copy comes first in every search, so this one supplies that function alone.
    """
    private = package / "rowmill-libgcc_s.so.1"
    shutil.copy(prefix / "lib/libgcc_s.so.1", private)
    subprocess.run(["patchelf", "--set-soname", private.name, private], check=True)
    [highway] = package.glob("rowmill-libhwy.so*")
    edit = ["--replace-needed", "libgcc_s.so.1", private.name]
    subprocess.run(["patchelf", *edit, highway], check=True)


def copy_licences(libraries: list[Library], prefix: Path, folder: Path) -> None:
    carried = {f"lib/{library.path.name}" for library in libraries}
    for path in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text())
        texts = Path(record["extracted_package_dir"], "info/licenses")
        if carried & set(record["files"]) and texts.exists():
            shutil.copytree(texts, folder / record["name"])
    [arrow] = prefix.glob("lib/python3.??/site-packages/pyarrow-*.dist-info/licenses")
    shutil.copytree(arrow, folder / "arrow")
    shutil.copytree(prefix / "share/licenses/libstdc++", folder / "gcc")


def forget_prefix(path: Path, prefix: Path) -> None:
    """OpenSSL would otherwise read its settings from the build's folder on a user's machine."""

    def moved(text: re.Match[bytes]) -> bytes:
        return text[0].replace(bytes(prefix), b"/dev/null").ljust(len(text[0]), b"\0")

    path.write_bytes(re.sub(re.escape(bytes(prefix)) + b"[^\0]*", moved, path.read_bytes()))


def make_private(library: Library, new_symbols: Path) -> None:
    path = library.path.rename(library.path.with_name(private_file_name(library.path.name)))
    edits = ["--set-soname", path.name, "--force-rpath", "--set-rpath", "$ORIGIN"]
    for name in library.needed:
        edits += ["--replace-needed", name, private_file_name(name)]
    subprocess.run(["patchelf", *edits, path], check=True)
    subprocess.run(["patchelf", "--rename-dynamic-symbols", new_symbols, path], check=True)


def pack(contents: Path, out: Path) -> None:
    [description] = contents.glob("*.dist-info/WHEEL")
    tag = "Tag: " + "-".join(TAGS.values())
    description.write_text(re.sub(r"Tag: .*", tag, description.read_text()))
    out.mkdir(exist_ok=True)
    subprocess.run([sys.executable, "-m", "wheel", "pack", "--dest-dir", out, contents], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True, help="the build's environment")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("wheels", type=Path, nargs="+")
    arguments = parser.parse_args()
    prefix = arguments.prefix
    with tempfile.TemporaryDirectory() as scratch:
        contents = Path(scratch, "contents")
        for wheel in arguments.wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(contents)
        package = contents / "rowmill"
        libraries = copy_in_libraries(package, prefix)
        copy_licences(libraries, prefix, next(contents.glob("*.dist-info")) / "licenses")

        libc = Library(next(prefix.glob("*/sysroot/lib64/libc.so.6")))
        symbols = set().union(*(library.defined for library in libraries))
        new_symbols = Path(scratch, "symbols.txt")
        renamed = sorted(symbols - libc.defined - ENTRY_POINTS)
        new_symbols.write_text("".join(f"{name} {name}.rowmill\n" for name in renamed))
        for library in libraries:
            subprocess.run(["x86_64-conda-linux-gnu-strip", library.path], check=True)
            forget_prefix(library.path, prefix)
            make_private(library, new_symbols)
        give_highway_new_libgcc(package, prefix)
        for path in package.glob("*.so*"):
            Library(path).check_portable()
        pack(contents, arguments.out)


if __name__ == "__main__":
    main()
