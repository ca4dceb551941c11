"""Small models on both sides of each rule of the GPU delegate.

`python gpu_cases.py` runs them in the real delegate, and records its verdicts in testdata/gpu/verdicts.jsonl.gz.
Only new cases run, so delete that file to record another release of the delegate.
"""

import gzip
import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import gpu_forms
import gpu_pairs
from gpu_delegate import Job, judge
from gpu_one_operator import CASES, SHAPES, every_operator, job_for, repeated_operands, versions

RECORDING = Path(__file__).parents[1] / "gpu" / "verdicts.jsonl.gz"


def define_cases() -> dict[str, Callable[[], Job | None]]:
    """What makes each case, by its name."""
    every_operator()
    versions()
    gpu_forms.elementwise()
    gpu_forms.broadcasts()
    for shape in [*SHAPES[1:5], [1, 3, 6]]:
        gpu_forms.movement(shape)
    gpu_forms.indexing()
    gpu_forms.layers()
    gpu_forms.unusual_operands()
    repeated_operands()
    makers: dict[str, Callable[[], Job | None]] = {
        name: partial(job_for, name, operator) for name, operator in CASES.items()
    }
    for name, through_reshape in product(gpu_pairs.REPEATERS, [False, True]):
        second = "its reshape" if through_reshape else "itself"
        makers[f"{name} of a tensor and {second}"] = partial(gpu_pairs.repeating_job, name, through_reshape)
    return makers | {name: partial(gpu_pairs.job_for, steps, channels) for name, steps, channels in gpu_pairs.pairs()}


def record() -> None:
    makers = define_cases()
    rows = {}
    if RECORDING.exists():
        rows = {row["name"]: row for row in map(json.loads, gzip.decompress(RECORDING.read_bytes()).splitlines())}
    jobs = {name: job for name, make in makers.items() if name not in rows and (job := make())}
    for (name, job), verdict in zip(jobs.items(), judge(list(jobs.values())), strict=True):
        print(f"{name[:100]}: {verdict.outcome} {verdict.detail}")
        rows[name] = {"name": name, "outcome": verdict.outcome, "model": job.model.hex()}
    text = "".join(json.dumps(rows[name]) + "\n" for name in makers if name in rows)
    RECORDING.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    record()
