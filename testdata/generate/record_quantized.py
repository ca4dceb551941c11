"""Records small models that are hard to quantize, with TensorFlow's results, into testdata/quantized.

testdata/oracle/test_quantized.py converts them and judges them in LiteRT.
Usage: python record_quantized.py [REGEX] [FOLDER]
"""

import re
import sys
from pathlib import Path

from quantized import (  # noqa: F401  (they register)
    layers,
    lengths,
    masks,
    nested,
    outputs,
    precision,
    ranges,
    trained,
    transformers,
)
from quantized.recording import MODELS, record


def main() -> None:
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    root = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(__file__).parents[1] / "quantized"
    for model in MODELS:
        if re.search(pattern, model.name):
            record(model, root / model.name)
            print(model.name, flush=True)


if __name__ == "__main__":
    main()
