"""Times the GPU path and many threads, and then checks the GPU's results against the CPU's."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import rowmill
from agreement import MODELS
from deadline import GRACE_SECONDS, StepFailed, results_of
from gpu_timings import REAL, REHEARSAL, Timings, show, show_heading
from harness import ROOT
from package import CORES, count_gpus

# From the start. They leave scripts/gpu-check time to unpack the wheel, within 4 and 10 minutes.
TIMINGS_END, CHECKS_END = 225, 570


def check(group: str, device: str, end: float) -> int:
    """Prints the checks of one group as they end, and returns how many have failed."""
    command = [sys.executable, ROOT / "bench/gpu_agreement.py", group, "--device", device]
    failures = 0
    try:
        for result in results_of(command, end - time.monotonic() - GRACE_SECONDS):
            difference, limit = result["difference"], result["limit"]
            passed = difference <= limit
            failures += not passed
            show(result["what"], f"{difference:.1e}", f"{limit:g}", "ok" if passed else "FAILED")
    except StepFailed as error:
        show(group, "", "", f"FAILED: {error}")
        return failures + 1
    return failures


def scratch_parent() -> str | None:
    """Memory, if it has room, so that the disk takes none of the time."""
    memory = "/dev/shm"
    has_room = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 8 << 30
    return memory if has_room else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--stand-in", action="store_true", help="rehearse on the CPU, and smaller")
    stands_in = parser.parse_args().stand_in
    started = time.monotonic()
    if not stands_in and count_gpus() == 0:
        parser.error(f"PyTorch {version('torch')} finds no GPU. --stand-in rehearses on the CPU")
    os.environ["ROWMILL_STAND_IN"] = str(int(stands_in))
    device = "cpu" if stands_in else "cuda"
    print(f"rowmill {rowmill.__version__}, PyTorch {version('torch')}, {CORES} cores", flush=True)

    with tempfile.TemporaryDirectory(prefix="rowmill-", dir=scratch_parent()) as folder:
        timings = Timings(Path(folder), REHEARSAL if stands_in else REAL, started + TIMINGS_END)
        print(f"The data is ready after {time.monotonic() - started:.0f} s. Phases are in seconds.")
        timings.gpu()
        timings.pytorch(device)
        timings.threads()
    print(f"\nThe timings have ended after {time.monotonic() - started:.0f} s.")

    show_heading("against the CPU", "difference", "limit", "verdict")
    groups = ["layers", "jobs", *(["deepfm"] if stands_in else MODELS)]
    with ThreadPoolExecutor(max(1, CORES // 2)) as pool:
        counts = pool.map(lambda group: check(group, device, started + CHECKS_END), groups)
        failures = timings.failures + sum(counts)
    print(f"\n{failures} timings or checks failed, in {time.monotonic() - started:.0f} s.")
    sys.exit(failures != 0)


if __name__ == "__main__":
    main()
