"""The keyword arguments. Each means what the command line's flag of that name means.

The native module parses them, so these classes only serve type checkers and editors. A test keeps
them equal to the Rust options.
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
ErrorKind: TypeAlias = Literal["usage", "model", "data", "io", "cancelled", "goal_missed"]
IoType: TypeAlias = Literal["float32", "int8", "uint8", "int16"]
Target: TypeAlias = Literal["litert", "micro", "ethos-u", "gpu"]
Mode: TypeAlias = Literal[
    "none",
    "fp16",
    "weight-only",
    "dynamic",
    "dynamic-int4",
    "int8",
    "uint8",
    "int16x8",
    "int4",
    "mixed",
]


class CommonOptions(TypedDict, total=False):
    """The options that choose the model's part and prepare the data, which every function takes."""

    inputs: Sequence[str] | Mapping[str, Sequence[int | None] | None]
    batch: int
    layout: Literal["keep", "nhwc"]
    outputs: Sequence[str]
    constants: Mapping[str, Any]
    signatures: Sequence[str]
    tags: Sequence[str]
    checkpoint: Path
    keep_lstm_loops: bool
    fuse_lstm: bool
    max_samples: int
    mean: float | Sequence[float]
    std: float | Sequence[float]
    pixel_max: float
    channel_order: Literal["rgb", "bgr"]
    resize: Literal["stretch", "crop"]
    threads: int


class GoalOptions(CommonOptions, total=False):
    """The options that `convert` aims for and `check` enforces."""

    min_sqnr: float | Literal["none"]
    max_size: int | str
    integer_only: bool
    target: Target
    runtime_version: str
    pointer_bits: Literal[32, 64]


class ConvertOptions(GoalOptions, total=False):
    quantize: Mode
    effort: Literal["low", "normal", "high"]
    io_type: IoType
    input_type: IoType
    output_type: IoType
    recipe: Path
    write_recipe: Path
    ranges: Sequence[Path]
    no_offline_plan: bool
    allow_custom_ops: bool
    allow_flex_ops: bool
    int32_io: bool
    metadata: bool
    class_names: Path
    vocabulary: Path
    fold_normalization: bool
    dump_ir: Path
    explain: bool
    timings: bool


class CalibrateOptions(CommonOptions, total=False):
    target: Target
    runtime_version: str
    recipe: Path


class RunOptions(CommonOptions, total=False):
    kernels: Literal["litert", "micro"]
    runtime_library: Path


class CheckOptions(GoalOptions, total=False):
    min_agreement: float
    max_accuracy_drop: float
    class_names: Path
    max_abs_error: float
    max_arena: int | str
    runtime_library: Path
    micro_kernels: Literal["reference", "cmsis-nn-dsp", "cmsis-nn-mve"]


class DebugOptions(CommonOptions, total=False):
    target: Target
    all: bool
    class_names: Path


class DiffOptions(CommonOptions, total=False):
    all: bool


class InspectOptions(CommonOptions, total=False):
    layers: bool
    ir: bool
    dot: bool
    target: Target
    pointer_bits: Literal[32, 64]


def flag_values(options: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each option that is set, the values that would follow its flag on the command line."""
    given: dict[str, list[str]] = {}
    for keyword, value in options.items():
        if value is True:
            given[keyword] = []
        elif value is not None and value is not False:
            values = _as_strings(keyword, value)
            # An empty list leaves the option unset. Passing it on would make it a switch.
            if values:
                given[keyword] = values
    return given


def _as_strings(keyword: str, value: Any) -> list[str]:
    if keyword == "inputs" and isinstance(value, Mapping):
        return [_input(name, shape) for name, shape in value.items()]
    if keyword == "constants":
        return [_constant(name, constant) for name, constant in value.items()]
    if hasattr(value, "tolist"):
        value = value.tolist()
    items = value if isinstance(value, (list, tuple, set)) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items]


def _input(name: str, shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return name
    sizes = ",".join(map(str, shape))
    return f"{name}=[{sizes}]"


def _constant(name: str, value: Any) -> str:
    as_json = json.dumps(value, default=lambda array: array.tolist())
    return f"{name}={as_json}"
