"""Operators and types that JAX never emits but other exporters do, written as MLIR text.

XLA computes the outputs. It has no quantized types, so those follow the formulas of StableHLO's specification.
"""

import re
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options
from jaxlib.mlir.dialects import stablehlo

from .case import Function, Input, Record, add, draw, floats, ints, record, weights


def expand(text: str) -> str:
    """`T[2x3xf32]` is short for that tensor type, and `s.add` for `stablehlo.add`."""
    return re.sub(r"\bs\.", "stablehlo.", re.sub(r"\bT\[([^\]]*)\]", r"tensor<\1>", text))


def portable(text: str) -> bytes:
    return bytes(stablehlo.serialize_portable_artifact_str(expand(text), stablehlo.get_current_version()))


def run_in_xla(text: str, values: list[np.ndarray]) -> list[Any]:
    backend = get_backend()
    executable = backend.compile_and_load(expand(text), backend.devices()[:1], get_compile_options(1, 1))
    return list(executable.execute([jax.device_put(value) for value in values]))


def program(name: str, text: str, *inputs: Input, formula: Function | None = None, **expectations: Any) -> None:
    def make_record() -> Record:
        values = draw(name, inputs)
        named = {f"arg{index}": value for index, value in enumerate(values)}
        outputs = [formula(*values)] if formula else run_in_xla(text, values)
        return record(portable(text), named, outputs, **expectations)

    add(f"text/{name}", make_record)


program(
    "legacy_operators",
    """func.func @main(%x: T[3x4xf32]) -> (T[2x3x3xf32], T[3x4xf32]) {
      %t = s.transpose %x, dims = [1, 0] : (T[3x4xf32]) -> T[4x3xf32]
      %d = s.dot %x, %t : (T[3x4xf32], T[4x3xf32]) -> T[3x3xf32]
      %b = s.broadcast %d, sizes = [2] : (T[3x3xf32]) -> T[2x3x3xf32]
      %l = s.logistic %x : T[3x4xf32]
      %p = s.tuple %b, %l : tuple<T[2x3x3xf32], T[3x4xf32]>
      %g = s.get_tuple_element %p[1] : (tuple<T[2x3x3xf32], T[3x4xf32]>) -> T[3x4xf32]
      return %b, %g : T[2x3x3xf32], T[3x4xf32]
    }""",
    floats(3, 4),
)
program(
    "permuting_broadcast",
    """func.func @main(%x: T[3x4xf32]) -> T[4x2x3xf32] {
      %b = s.broadcast_in_dim %x, dims = [2, 0] : (T[3x4xf32]) -> T[4x2x3xf32]
      return %b : T[4x2x3xf32]
    }""",
    floats(3, 4),
)
program(
    "map_and_if",
    """func.func @main(%x: T[5xf32], %y: T[f32]) -> T[5xf32] {
      %zero = s.constant dense<0.0> : T[f32]
      %c = s.compare GT, %y, %zero : (T[f32], T[f32]) -> T[i1]
      %r = "s.if"(%c) ({
        %m = "s.map"(%x) ({
        ^bb0(%a: T[f32]):
          %half = s.constant dense<0.5> : T[f32]
          %p = s.maximum %a, %half : T[f32]
          s.return %p : T[f32]
        }) {dimensions = array<i64: 0>} : (T[5xf32]) -> T[5xf32]
        s.return %m : T[5xf32]
      }, {
        s.return %x : T[5xf32]
      }) : (T[i1]) -> T[5xf32]
      return %r : T[5xf32]
    }""",
    floats(5),
    floats(low=1),
)
program(
    "batch_norms",
    """func.func @main(%x: T[2x3x4xf32], %g: T[3xf32], %b: T[3xf32]) -> (T[2x3x4xf32], T[2x3x4xf32]) {
      %y, %m, %v = "s.batch_norm_training"(%x, %g, %b) {epsilon = 1.0e-2 : f32, feature_index = 1 : i64}
        : (T[2x3x4xf32], T[3xf32], T[3xf32]) -> (T[2x3x4xf32], T[3xf32], T[3xf32])
      %z = "s.batch_norm_inference"(%y, %b, %g, %m, %v) {epsilon = 0.5 : f32, feature_index = 1 : i64}
        : (T[2x3x4xf32], T[3xf32], T[3xf32], T[3xf32], T[3xf32]) -> T[2x3x4xf32]
      return %y, %z : T[2x3x4xf32], T[2x3x4xf32]
    }""",
    floats(2, 3, 4),
    floats(3),
    floats(3),
)
program(
    "xla_argmax",
    """func.func @main(%x: T[4x9xi32]) -> (T[4xi32], T[4xi32]) {
      %i = s.iota dim = 1 : T[4x9xi32]
      %low = s.constant dense<-2147483648> : T[i32]
      %zero = s.constant dense<0> : T[i32]
      %r:2 = s.reduce(%x init: %low), (%i init: %zero) across dimensions = [1]
        : (T[4x9xi32], T[4x9xi32], T[i32], T[i32]) -> (T[4xi32], T[4xi32])
        reducer(%a: T[i32], %b: T[i32]) (%j: T[i32], %k: T[i32]) {
          %ge = s.compare GE, %a, %b : (T[i32], T[i32]) -> T[i1]
          %value = s.select %ge, %a, %b : T[i1], T[i32]
          %eq = s.compare EQ, %a, %b : (T[i32], T[i32]) -> T[i1]
          %first = s.minimum %j, %k : T[i32]
          %better = s.select %ge, %j, %k : T[i1], T[i32]
          %index = s.select %eq, %first, %better : T[i1], T[i32]
          s.return %value, %index : T[i32], T[i32]
        }
      return %r#0, %r#1 : T[4xi32], T[4xi32]
    }""",
    ints(4, 9, low=0, high=4),
    max_operators=2,
)
program(
    "sort_by_magnitude",
    """func.func @main(%x: T[9x2xi32]) -> T[9x2xi32] {
      %r = "s.sort"(%x) ({
      ^bb0(%a: T[i32], %b: T[i32]):
        %p = s.abs %a : T[i32]
        %q = s.abs %b : T[i32]
        %c = s.compare GT, %p, %q : (T[i32], T[i32]) -> T[i1]
        s.return %c : T[i1]
      }) {dimension = 0 : i64, is_stable = true} : (T[9x2xi32]) -> T[9x2xi32]
      return %r : T[9x2xi32]
    }""",
    ints(9, 2, low=-3, high=4),
)
program(
    "gather_with_leading_coordinates",
    """func.func @main(%x: T[5x4x6xf32], %i: T[2x3xi32]) -> T[2x3x3xf32] {
      %r = "s.gather"(%x, %i) {dimension_numbers = #s.gather<offset_dims = [0, 2], collapsed_slice_dims = [2],
        start_index_map = [2, 0], index_vector_dim = 0>, slice_sizes = array<i64: 2, 3, 1>}
        : (T[5x4x6xf32], T[2x3xi32]) -> T[2x3x3xf32]
      return %r : T[2x3x3xf32]
    }""",
    floats(5, 4, 6),
    ints(2, 3, low=-1, high=7),
)
program(
    "reversed_window",
    """func.func @main(%x: T[1x5x4x2xf32], %w: T[3x2x2x3xf32]) -> T[1x3x3x3xf32] {
      %r = s.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
        window = {reverse = [true, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
        : (T[1x5x4x2xf32], T[3x2x2x3xf32]) -> T[1x3x3x3xf32]
      return %r : T[1x3x3x3xf32]
    }""",
    floats(1, 5, 4, 2),
    floats(3, 2, 2, 3),
)
program(
    "composite_and_custom_calls",
    """func.func @main(%x: T[2x6xf32]) -> (T[2x2xf32], T[2x2xi32]) {
      %c = s.composite "example.scaled" %x {composite_attributes = {by = 2 : i64}, decomposition = @scaled}
        : (T[2x6xf32]) -> T[2x6xf32]
      %e = s.custom_call @mhlo.erf(%c) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (T[2x6xf32]) -> T[2x6xf32]
      %r:2 = s.custom_call @mhlo.topk(%e) {mhlo.attributes = {k = 2 : i64, largest = true}, mhlo.version = 1 : i64}
        : (T[2x6xf32]) -> (T[2x2xf32], T[2x2xi32])
      return %r#0, %r#1 : T[2x2xf32], T[2x2xi32]
    }
    func.func private @scaled(%x: T[2x6xf32]) -> T[2x6xf32] {
      %y = s.add %x, %x : T[2x6xf32]
      return %y : T[2x6xf32]
    }""",
    floats(2, 6, low=-1, high=1),
)


def rounded(x: np.ndarray, scale: float, zero_point: int) -> np.ndarray:
    return ((np.clip(np.round(x / scale) + zero_point, -128, 127) - zero_point) * scale).astype(np.float32)


KERNEL = (weights(5, 3) * 200).astype(int)
ACTIVATION = "!quant.uniform<i8:f32, 0.03125:-3>"
RESULT = "!quant.uniform<i8:f32, 0.0625:5>"
PER_CHANNEL = "!quant.uniform<i8<-127:127>:f32:1, {0.0078125, 0.015625, 0.03125}>"
program(
    "quantized_dense",
    f"""func.func @main(%x: T[4x5xf32]) -> T[4x3xf32] {{
      %w = "s.constant"() {{value = dense<{KERNEL.tolist()}> : T[5x3xi8]}}
        : () -> T[5x3x{PER_CHANNEL}]
      %q = s.uniform_quantize %x : (T[4x5xf32]) -> T[4x5x{ACTIVATION}]
      %y = s.dot_general %q, %w, contracting_dims = [1] x [0]
        : (T[4x5x{ACTIVATION}], T[5x3x{PER_CHANNEL}]) -> T[4x3x{RESULT}]
      %r = s.uniform_dequantize %y : (T[4x3x{RESULT}]) -> T[4x3xf32]
      return %r : T[4x3xf32]
    }}""",
    floats(4, 5),
    formula=lambda x: rounded(rounded(x, 1 / 32, -3) @ (KERNEL / [128, 64, 32]), 1 / 16, 5),
)
program(
    "quantized_elementwise",
    f"""func.func @main(%x: T[4x5xf32]) -> T[20xf32] {{
      %q = s.uniform_quantize %x : (T[4x5xf32]) -> T[4x5x{ACTIVATION}]
      %t = s.tanh %q : T[4x5x{ACTIVATION}]
      %s = s.reshape %t : (T[4x5x{ACTIVATION}]) -> T[20x{ACTIVATION}]
      %r = s.uniform_dequantize %s : (T[20x{ACTIVATION}]) -> T[20xf32]
      return %r : T[20xf32]
    }}""",
    floats(4, 5, low=-5, high=5),
    formula=lambda x: rounded(np.tanh(rounded(x, 1 / 32, -3)), 1 / 32, -3).ravel(),
)


def refused(name: str, message: str, body: str, functions: str = "") -> None:
    """A program from `%x` to `%y`, whose conversion has to fail with this message."""
    text = f"func.func @main(%x: T[4xf32]) -> T[4xf32] {{\n{body}\nreturn %y : T[4xf32]\n}}\n{functions}"
    named = {"arg0": np.zeros(4, np.float32)}
    add(f"refused/{name}", lambda: record(portable(text), named, [np.zeros(4, np.float32)], refusal=message))


refused(
    "callback",
    "(stablehlo.custom_call @xla_python_cpu_callback) is not supported",
    "%y = s.custom_call @xla_python_cpu_callback(%x) : (T[4xf32]) -> T[4xf32]",
)
refused(
    "unknown_attribute",
    "has the attribute `scale`, which tflc does not know",
    "%y = s.custom_call @mhlo.erf(%x) {mhlo.attributes = {scale = 2 : i64}} : (T[4xf32]) -> T[4xf32]",
)
refused(
    "float8",
    "uses floats of eight bits or fewer",
    "%e = s.convert %x : (T[4xf32]) -> T[4xf8E5M2]\n%y = s.convert %e : (T[4xf8E5M2]) -> T[4xf32]",
)
refused(
    "recursion",
    "nest deeper than the limit of 100",
    "%y = call @again(%x) : (T[4xf32]) -> T[4xf32]",
    "func.func @again(%x: T[4xf32]) -> T[4xf32] {\n%y = call @again(%x) : (T[4xf32]) -> T[4xf32]\nreturn %y : T[4xf32]}",
)
refused(
    "failed_assertion",
    "fails for the sizes `3`: b must be even",
    """%no = s.constant dense<false> : T[i1]
    %b = s.constant dense<3> : T[i32]
    s.custom_call @shape_assertion(%no, %b) {error_message = "b must be even", has_side_effect = true}
      : (T[i1], T[i32]) -> ()
    %y = s.abs %x : T[4xf32]""",
)
BRANCH = '%y = "s.case"(%i) ({\nINNER\ns.return %y : T[4xf32]\n}) : (T[i32]) -> T[4xf32]'
nested = "%y = s.abs %x : T[4xf32]"
for _ in range(70):
    nested = BRANCH.replace("INNER", nested)
refused("deep_branches", "nest deeper than the limit of 64", f"%i = s.constant dense<0> : T[i32]\n{nested}")
