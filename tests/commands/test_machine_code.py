"""Reads the program's AVX-512 code, so that a CPU that cannot run it still checks it."""

import platform
import re
import subprocess

import pytest

from support import BINARY

MASK_BYTES = {"b": 1, "w": 2, "d": 4, "q": 8}
INTEGER_BYTES = {"b": 1, "w": 2, "l": 4, "q": 8}


def bytes_read(operation):
    if operation.startswith("kmov"):
        return MASK_BYTES[operation[-1]]
    if re.fullmatch("mov[sz][bwl][wlq]", operation):
        return INTEGER_BYTES[operation[-2]]
    return INTEGER_BYTES.get(operation[-1], 8)


def wide_reloads(listing):
    """Yields each instruction that reads more of a stack slot than the mask that was put there."""
    spilled = {}
    for line in listing:
        if line.endswith(">:"):
            function = line
        operation, _, operands = line.partition(":\t")[2].partition(" ")
        slot = re.search(r"-?\w*\(%r[sb]p\)", operands)
        if line.endswith(">:") or operation.startswith(("jmp", "ret")):
            spilled.clear()
        elif slot is None or operation.startswith("lea"):
            continue
        elif "mov" in operation and operands.endswith(slot[0]):
            spilled[slot[0]] = bytes_read(operation) if operation.startswith("kmov") else 8
        elif bytes_read(operation) > spilled.get(slot[0], 8):
            yield function + line


@pytest.mark.parametrize(
    ("reload", "faults"),
    [
        ("movq   0x70(%rsp),%rax", 1),
        ("movzwl 0x70(%rsp),%eax", 1),
        ("kmovw  0x70(%rsp),%k1", 1),
        ("movzbl 0x70(%rsp),%eax", 0),
        ("kmovb  0x70(%rsp),%k1", 0),
        ("movq   0x78(%rsp),%rax", 0),
        ("movq   %rax,0x70(%rsp)", 0),
    ],
)
def test_a_wide_reload_is_noticed(reload, faults):
    listing = ["0 <Kernel>:", "0:\tkmovb  %k0,0x70(%rsp)", f"6:\t{reload}"]
    assert len(list(wide_reloads(listing))) == faults


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has mask registers")
def test_masks_are_read_back_as_wide_as_they_were_spilled():
    """GCC bug 117159 fills the rest with whatever the stack held. See MaskBits."""
    words = ["objdump", "--disassemble", "--demangle", "--no-show-raw-insn", "-Msuffix", BINARY]
    listing = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert "kmov" in listing
    assert list(wide_reloads(listing.splitlines())) == []
