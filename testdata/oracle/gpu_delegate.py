"""Runs models in LiteRT's GPU delegate, and says what it made of each.

It needs a Vulkan driver. Mesa's software driver will do: docs/gpu.md says how to set it up.
"""

import faulthandler
import os
import pickle
import re
import tempfile
from dataclasses import dataclass
from typing import IO

import numpy as np
from ai_edge_litert import compiled_model
from ai_edge_litert.environment import Environment, EnvironmentOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import GpuOptions, Options

HAS_DRIVER = "VK_ICD_FILENAMES" in os.environ
REFUSALS = re.compile(r"not supported by GPU delegate:\n(.*?)\n(?:No|\d+) operations", re.DOTALL)


@dataclass
class Job:
    model: bytes
    feeds: list[np.ndarray]
    expected: list[np.ndarray]
    float16: bool = False
    #: The largest error, as a share of the largest expected value. Int32 results have to be exact.
    tolerance: float = 2e-4


@dataclass
class Verdict:
    #: `runs`, `cpu` if the delegate leaves an operator out, `wrong`, or `fails` for an error or a crash.
    outcome: str
    detail: str = ""


def judge(jobs: list[Job]) -> list[Verdict]:
    """The delegate aborts on some models, so it runs in a child, and a new child takes the jobs that are left."""
    verdicts: list[Verdict] = []
    while len(verdicts) < len(jobs):
        with tempfile.TemporaryFile() as results, tempfile.TemporaryFile(buffering=0) as log:
            child = os.fork()
            if child == 0:
                try:
                    _work(jobs[len(verdicts) :], results, log)
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            size = results.seek(0, os.SEEK_END)
            results.seek(0)
            while results.tell() < size:
                verdicts.append(pickle.load(results))
            if len(verdicts) < len(jobs):
                verdicts.append(Verdict("fails", "crash: " + _take_text(log)[-200:]))
    return verdicts


def _take_text(log: IO[bytes]) -> str:
    log.seek(0)
    text = log.read().decode(errors="replace")
    log.seek(0)
    log.truncate()
    return text


def _work(jobs: list[Job], results: IO[bytes], log: IO[bytes]) -> None:
    faulthandler.disable()
    os.dup2(log.fileno(), 2)
    folder = os.path.dirname(compiled_model.__file__)
    environment = Environment.create(options=EnvironmentOptions(runtime_path=folder))
    for job in jobs:
        _take_text(log)
        try:
            verdict = _run(job, environment, log)
        except (RuntimeError, ValueError) as error:
            verdict = Verdict("fails", f"{_take_text(log)[-400:]} {error}")
        pickle.dump(verdict, results)
        results.flush()


def _run(job: Job, environment: Environment, log: IO[bytes]) -> Verdict:
    devices = HardwareAccelerator.CPU | HardwareAccelerator.GPU
    options = Options(devices, gpu_options=GpuOptions(enforce_f32=not job.float16))
    model = compiled_model.CompiledModel.from_buffer(job.model, options=options, environment=environment)
    refusals = REFUSALS.search(_take_text(log))
    if refusals or not model.is_fully_accelerated():
        return Verdict("cpu", refusals[1] if refusals else "")
    inputs = model.create_input_buffers(0)
    outputs = model.create_output_buffers(0)
    for buffer, feed in zip(inputs, job.feeds, strict=True):
        buffer.write(feed)
    model.run_by_index(0, inputs, outputs)
    for buffer, expected in zip(outputs, job.expected, strict=True):
        actual = buffer.read(expected.size, expected.dtype.type).astype(np.float64)
        wanted = expected.ravel().astype(np.float64)
        limit = 0 if expected.dtype == np.int32 else job.tolerance * max(1, np.abs(wanted).max())
        if not np.all(np.abs(actual - wanted) <= limit):
            return Verdict("wrong", f"{actual[:6]} should be {wanted[:6]}")
    return Verdict("runs")
