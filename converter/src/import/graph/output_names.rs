//! Function bodies name a tensor `node:output:index`, so they need each operator's output names.

/// Which of an operator's tensors `output:index` is.
pub(super) fn position(op: &str, output: &str, index: usize) -> usize {
    let mut names = names(op).split(' ');
    let group = names.position(|name| name.split('|').any(|name| name == output));
    group.unwrap_or(0).saturating_add(index)
}

/// The outputs of the operators that have several with different names, with `|` between spellings.
/// All others have one, which may be a list.
fn names(op: &str) -> &'static str {
    match op {
        "ApproxTopK" | "TopK" | "TopKV2" => "values indices",
        "BlockLSTM" | "BlockLSTMV2" | "LSTMBlockCell" => "i cs f o ci co h",
        "BroadcastGradientArgs" => "r0 r1",
        "CollectiveAssignGroupV2" => "group_size group_key",
        "CombinedNonMaxSuppression" => "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
        "DecodeWav" => "audio sample_rate",
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" | "_FusedBatchNormEx" => {
            "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"
        }
        "GRUBlockCell" => "r u c h",
        "ListDiff" => "out idx",
        "LookupTableExport" | "LookupTableExportV2" => "keys values",
        "MaxPoolWithArgmax" => "output argmax",
        "Merge" | "RefMerge" => "output value_index",
        "NonMaxSuppressionV4" => "selected_indices valid_outputs",
        "NonMaxSuppressionV5" => "selected_indices selected_scores valid_outputs",
        "RequantizationRange" => "output_min output_max",
        "SoftmaxCrossEntropyWithLogits" | "SparseSoftmaxCrossEntropyWithLogits" => "loss backprop",
        "StatelessRandomGetKeyCounter" | "StatelessRandomGetKeyCounterAlg" => "key counter alg",
        "Switch" | "RefSwitch" => "output_false output_true",
        "TensorArrayConcatV3" | "TensorListConcat" | "TensorListConcatV2" => "value lengths",
        "TensorArrayV3" => "handle flow",
        "TensorListPopBack" => "output_handle tensor",
        "Unique" | "UniqueV2" | "UniqueWithCounts" | "UniqueWithCountsV2" => "y idx count",
        _ if op.starts_with("Quantize") || op.starts_with("Requantize") => {
            "output \
             output_min|min_output|min_out|out_min|min_activations|min_z|y_min|result_min \
             output_max|max_output|max_out|out_max|max_activations|max_z|y_max|result_max"
        }
        _ => "",
    }
}
