"""Records StableHLO programs with JAX's outputs. It needs JAX, Flax, Keras 3 and TensorFlow.

cd testdata/generate
python -m jax_programs ../stablehlo.jsonl.gz
python -m jax_programs ../stablehlo.jsonl.gz --only '^gather/'   # keeps the other records as they are
"""

import argparse
import gzip
import importlib
import json
import os
import re
from pathlib import Path

FAMILIES = ["elementwise", "movement", "indexing", "reductions", "layers", "control", "symbolic", "networks"]
FAMILIES += ["handwritten", "containers"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="record the cases whose name matches")
    arguments = parser.parse_args()

    os.environ.update(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="3")
    from .case import CASES

    for family in FAMILIES:
        importlib.import_module(f".{family}", __package__)
    earlier = {}
    if arguments.only and arguments.output.exists():
        earlier = {
            json.loads(line)["name"]: line for line in gzip.decompress(arguments.output.read_bytes()).splitlines()
        }

    lines = []
    for name, record in CASES.items():
        if re.search(arguments.only, name):
            lines.append(json.dumps({"name": name, **record()}).encode())
        elif name in earlier:
            lines.append(earlier[name])
    arguments.output.write_bytes(gzip.compress(b"\n".join(lines) + b"\n", mtime=0))
    print(f"{len(lines)} cases")


if __name__ == "__main__":
    main()
