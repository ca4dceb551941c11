"""Builds TFLite Micro with 32-bit pointers three times: with its reference kernels, and with CMSIS-NN's for DSP and MVE.

python build.py PROBES TFLITE_MICRO CMSIS_NN FLATBUFFERS GEMMLOWP

The last four are source trees, at the versions that TFLite Micro pins. This needs g++ with its 32-bit libraries.
The programs run on x86 and only allocate, so CMSIS-NN's arithmetic is left out. `-malign-double` aligns 64-bit
fields as Arm's ABI does.
"""

import re
import subprocess
import sys
from pathlib import Path

MACHINE = ["-m32", "-malign-double", "-w", "-fno-pie"]
EXTENSIONS = {"dsp": ["ARM_MATH_DSP"], "mve": ["ARM_MATH_DSP", "ARM_MATH_MVEI"]}
SHARED_SOURCES = [
    "lite/micro/*.cc", "lite/micro/arena_allocator/*.cc", "lite/micro/memory_planner/*.cc",
    "lite/micro/tflite_bridge/*.cc", "lite/core/*/*.cc", "lite/kernels/*.cc", "lite/kernels/internal/*.cc",
    "lite/kernels/internal/reference/*.cc", "compiler/mlir/lite/**/*.cc",
]  # fmt: skip
UNUSED = re.compile("test|fake|mock|recording|runner|hexdump|decode|decompress|circular|ethosu|generated_data")
#: Most files include these headers, which take most of the time to compile.
COMMON_HEADERS = ["micro/kernels/kernel_util.h", "kernels/kernel_util.h", "kernels/internal/common.h"]


class Build:
    def __init__(self, folder: Path, micro: Path, cmsis: Path, flatbuffers: Path, gemmlowp: Path) -> None:
        self.folder = folder
        self.micro = micro
        self.cmsis = cmsis
        self.flags = [*MACHINE, "-std=c++17", "-fno-rtti", "-fno-exceptions", "-DTF_LITE_STATIC_MEMORY"]
        self.flags += ["-DTF_LITE_DISABLE_X86_NEON", "-DKERNELS_OPTIMIZED_FOR_SPEED"]
        self.flags += [f"-I{path}" for path in (folder, micro, cmsis, flatbuffers / "include", gemmlowp)]

    def write_headers(self) -> None:
        profiler = self.folder / "ruy/profiler/instrumentation.h"
        profiler.parent.mkdir(parents=True, exist_ok=True)
        profiler.write_text("#pragma once\nnamespace ruy::profiler { struct ScopeLabel { ScopeLabel(...) {} }; }\n")
        common = self.folder / "common.h"
        common.write_text("".join(f'#include "tensorflow/lite/{name}"\n' for name in COMMON_HEADERS))
        subprocess.run(["g++", *self.flags, common], check=True)
        self.flags += ["-include", str(common)]

    def compile(self, source: Path, *flags: str) -> Path:
        result = self.folder / "-".join(source.with_suffix(".o").parts[-3:])
        if not result.exists():
            subprocess.run(["g++", *self.flags, *flags, "-c", source, "-o", result], check=True)
        return result

    def compile_all(self, pattern: str, *flags: str) -> dict[str, Path]:
        sources = sorted((self.micro / "tensorflow").glob(pattern))
        return {source.name: self.compile(source, *flags) for source in sources if not UNUSED.search(source.name)}

    def compile_probe(self) -> Path:
        """Registers each operator whose kernel is among those compiled."""
        resolver = (self.micro / "tensorflow/lite/micro/micro_mutable_op_resolver.h").read_text()
        methods = re.findall(r"TfLiteStatus (Add\w+)\([^{]*\{\s*return AddBuiltin", resolver)
        calls = "".join(f"resolver.{method}();" for method in [*methods, "AddDetectionPostprocess"])
        return self.compile(Path(__file__).with_name("probe.cc"), f"-DADD_OPERATORS={calls}")

    def compile_buffer_sizes(self, extension: str) -> Path:
        """The extension's macros follow the headers, which would otherwise ask for Arm's intrinsics."""
        lines = ['#include "arm_nnfunctions.h"', '#include "arm_nnsupportfunctions.h"']
        lines += [f"#define {macro}" for macro in EXTENSIONS[extension]]
        lines += [f'#include "{path}"' for path in sorted(self.cmsis.glob("Source/*/*get_buffer_sizes_s*.c"))]
        result = self.folder / f"{extension}.o"
        command = ["gcc", *MACHINE, f"-I{self.cmsis}/Include", "-xc", "-c", "-", "-o", str(result)]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)
        return result

    def link(self, name: str, objects: list[Path]) -> None:
        flags = ["-m32", "-static", "-Wl,--unresolved-symbols=ignore-all"]
        subprocess.run(["g++", *flags, *objects, "-o", self.folder / name], check=True)


def main() -> None:
    build = Build(*(Path(argument).resolve() for argument in sys.argv[1:]))
    build.write_headers()
    shared = [build.compile_probe()]
    for pattern in SHARED_SOURCES:
        shared += build.compile_all(pattern).values()
    kernels = build.compile_all("lite/micro/kernels/*.cc")
    build.link("reference", [*shared, *kernels.values()])
    kernels |= build.compile_all("lite/micro/kernels/cmsis_nn/*.cc", "-DCMSIS_NN")
    for extension in EXTENSIONS:
        build.link(extension, [*shared, *kernels.values(), build.compile_buffer_sizes(extension)])


if __name__ == "__main__":
    main()
