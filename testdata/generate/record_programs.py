"""Records whole TensorFlow programs, with TensorFlow's results, into testdata/programs.

They cover what importing does beyond single operators: control flow, lists, recurrent layers,
variables, checkpoints and tables. Usage: python record_programs.py [REGEX] [FOLDER]
"""

import re
import shutil
import sys
from pathlib import Path

from programs import features, functional, recurrent, saved, sessions, training  # noqa: F401  (they register programs)
from programs.recording import PROGRAMS, reseed


def main() -> None:
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    root = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(__file__).parents[1] / "programs"
    for name, record in PROGRAMS.items():
        if re.search(pattern, name):
            shutil.rmtree(root / name, ignore_errors=True)
            (root / name).mkdir(parents=True)
            reseed()
            record(root / name)
            print(name, flush=True)


if __name__ == "__main__":
    main()
