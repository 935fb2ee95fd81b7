"""The rate of pandas.read_csv on one file: the best of three passes."""

import json
import sys
import time
from pathlib import Path

import pandas as pd

path, separator = Path(sys.argv[1]), sys.argv[2]
seconds = []
for _ in range(3):
    start = time.perf_counter()
    pd.read_csv(path, sep=separator, header=None, skipinitialspace=True)
    seconds.append(time.perf_counter() - start)
print(json.dumps({"bytes_per_s": path.stat().st_size / min(seconds)}))
