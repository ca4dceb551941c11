#!/bin/sh
# Rewrites src/*_generated.rs from the .fbs files.
# Needs flatc 25.12.19 (conda-forge's `flatbuffers`) on the PATH or in $FLATC.
set -eu
cd "$(dirname "$0")"
"${FLATC:-flatc}" --rust -o src tflite.fbs
"${FLATC:-flatc}" --rust --gen-object-api -o src metadata.fbs mediapipe.fbs
