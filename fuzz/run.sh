#!/usr/bin/env bash
# Seeds the fuzz targets from testdata/ and runs them side by side.
# usage: fuzz/run.sh [SECONDS [TARGET...]]
# It needs cargo-fuzz, a C++ compiler, Perl and unzip. TFLC names the binary that makes the seeds.
set -euo pipefail
cd "$(dirname "$0")/.."
tflc=${TFLC:-target/release/tflc}
seconds=${1:-600}
targets=("${@:2}")
[ $# -gt 1 ] || targets=(graph text_graph checkpoint keras keras_members onnx stablehlo tflite arrays recipe metadata statistics)
small=testdata/quantized/branch_never_taken

# Seeds the target $1 with the small Keras files, whole or as their members in one file.
seed_keras() {
    local models count=0
    models=$(mktemp -d)
    unzip -q testdata/keras.zip -d "$models"
    find "$models" -name 'model.*' -size -64k | while read -r file; do
        if [ "$1" = keras ]; then
            cp "$file" "$2/$((count += 1))"
        elif [[ $file == *.keras ]]; then
            for member in metadata.json config.json model.weights.h5; do
                unzip -p "$file" $member && printf '\0'
            done >"$2/$((count += 1))"
        fi
    done
    rm -r "$models"
}

# Fills the folder $1 with the models in the recorded cases that follow.
seed_recorded() {
    local count=0
    gzip -dc "${@:2}" | grep -oE '"graph": "[0-9a-f]+' | while read -r field; do
        count=$((count + 1))
        perl -e 'print pack "H*", <> =~ /\w+/g' <<<"${field##*\"}" >"$1/$count"
    done
}

# Fills the folder $2 with the first inputs of the target $1.
seed() {
    local corpus=$2 count=0
    case $1 in
    graph)
        find testdata -name '*.pb' -size -24k | while read -r file; do
            cp "$file" "$corpus/$((count += 1))"
        done ;;
    text_graph) cp testdata/programs/*/model.pbtxt "$corpus" ;;
    checkpoint) cp testdata/programs/meta_graph_partitioned/*.index "$corpus" ;;
    onnx) seed_recorded "$corpus" testdata/{onnx_operators,pytorch}.jsonl.gz ;;
    stablehlo) seed_recorded "$corpus" testdata/stablehlo.jsonl.gz ;;
    tflite)
        "$tflc" convert $small/model.pb -o "$corpus/array.h" --target micro >/dev/null 2>&1 || true
        for model in testdata/tflite_inputs/*/model.tflite; do
            cp "$model" "$corpus/$((count += 1))"
        done
        for model in testdata/{programs,quantized}/*/{model.pb,saved_model}; do
            "$tflc" convert "$model" -o "$corpus/$((count += 1))" >/dev/null 2>&1 || continue
            "$tflc" convert "$model" -o "$corpus/$count.int8" --quantize int8 \
                --calibration "${model%/*}/samples.npz" >/dev/null 2>&1 || true
        done ;;
    keras | keras_members) seed_keras "$1" "$corpus" ;;
    arrays) cp $small/samples.npz "$corpus" && unzip -oq $small/samples.npz -d "$corpus" ;;
    recipe) cp fuzz/recipe.toml "$corpus" ;;
    metadata)
        printf '%s cat\n' {0..9} >"$corpus/numbered"
        echo '{"cat": 0, "[UNK]": 1}' >"$corpus/json"
        "$tflc" convert testdata/example/model.pb -o "$corpus/model" --quantize dynamic \
            --std 255 --class-names "$corpus/numbered" >/dev/null 2>&1 ;;
    statistics)
        "$tflc" calibrate $small/model.pb --calibration $small/samples.npz -o "$corpus/seed" ;;
    esac
}

export RAYON_NUM_THREADS=1
options=(-O --sanitizer none --codegen-units 16)
cargo fuzz build "${options[@]}"
mkdir -p fuzz/artifacts
runs=()
for target in "${targets[@]}"; do
    mkdir -p "fuzz/corpus/$target"
    seed "$target" "fuzz/corpus/$target"
    cargo fuzz run "${options[@]}" "$target" -- -max_total_time="$seconds" -timeout=120 \
        -rss_limit_mb=4096 -print_final_stats=1 >"fuzz/artifacts/$target.log" 2>&1 &
    runs+=($!)
done

status=0
for i in "${!targets[@]}"; do
    wait "${runs[i]}" || status=1
    echo "${targets[i]}: $(grep -E '^(Done|SUMMARY)' "fuzz/artifacts/${targets[i]}.log")"
done
exit $status
