"""Records the operator sweep in real TensorFlow.

cd testdata/generate
python -m operators /tmp/sweep.jsonl.gz              # every case
python -m operators ../operators.jsonl.gz --subset   # those that `cargo test` replays
"""

import argparse
import gzip
import importlib
import json
import os
import re
from pathlib import Path

FAMILIES = ["layers", "contractions", "elementwise", "reductions", "shapes", "movement", "indexing"]
FAMILIES += ["images", "signals", "quantization", "patterns", "others", "linalg", "sparse", "training"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="record the sweeps whose name matches")
    parser.add_argument("--subset", action="store_true", help="record the first tenth of each sweep")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    # oneDNN replaces kernels on some processors only, which would make the records depend on the machine.
    os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3")
    from .case import SWEEPS, record

    for family in FAMILIES:
        importlib.import_module(f".{family}", __package__)
    lines = []
    for sweep in SWEEPS:
        if re.search(arguments.only, sweep.name):
            count = -(-sweep.count // 10) if arguments.subset else sweep.count
            lines += [json.dumps(record(sweep, index, arguments.seed)) + "\n" for index in range(count)]
    arguments.output.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
    print(f"{len(lines)} cases")


main()
