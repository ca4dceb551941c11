"""Records the ONNX operator sweep in ONNX Runtime.

cd testdata/generate
python -m onnx_operators /tmp/sweep.jsonl.gz                   # every case
python -m onnx_operators ../onnx_operators.jsonl.gz --subset   # those that `cargo test` replays
"""

import argparse
import gzip
import json
import re
from pathlib import Path

from . import attention, control, elementwise, layers, movement, sampling  # noqa: F401
from .case import SWEEPS, record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="record the sweeps whose name matches")
    parser.add_argument("--subset", action="store_true", help="record the first third of each sweep")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    lines = []
    for sweep in SWEEPS:
        if re.search(arguments.only, sweep.name):
            count = -(-sweep.count // 3) if arguments.subset else sweep.count
            lines += [json.dumps(record(sweep, index, arguments.seed)) + "\n" for index in range(count)]
    arguments.output.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
    print(f"{len(lines)} cases")


main()
