//! The operators that the walk translates itself, and the attributes that it knows for each.
//!
//! A stateless lowering tracks which attributes it reads. The walk reads a node's attributes at
//! several times, so they are listed here instead. This table also decides which nodes the walk
//! translates at all. An operator that is missing from it is therefore reported as unsupported, and
//! cannot be converted with its attributes unchecked.

use std::collections::HashMap;
use std::sync::LazyLock;

use tflc_schema::tensorflow::NodeDef;
use tflc_schema::tensorflow::attr_value::Value as Attribute;

use crate::builder::Result;
use crate::tensorflow::{ops, proto};

struct Row {
    /// The operators, separated by spaces. A name that ends in `*` is a prefix.
    operators: &'static str,
    /// The attributes that the walk reads or may pass over, separated by spaces.
    attributes: &'static str,
}

const TABLE: &[Row] = &[
    Row {
        operators: "Const HostConst",
        attributes: "value",
    },
    // These only log or check, and are dropped.
    Row {
        operators: "NoOp ControlTrigger Assert Print PrintV2",
        attributes: "summarize message first_n output_stream end",
    },
    Row {
        operators: "Placeholder PlaceholderV2 PlaceholderWithDefault",
        attributes: "shape",
    },
    Row {
        operators: "Identity IdentityN Snapshot StopGradient RefIdentity Switch RefSwitch Merge \
                    RefMerge Exit RefExit NextIteration RefNextIteration LoopCond",
        attributes: "",
    },
    Row {
        operators: "Enter RefEnter",
        attributes: "frame_name is_constant",
    },
    Row {
        operators: "PartitionedCall StatefulPartitionedCall",
        attributes: "f config config_proto executor_type",
    },
    // A server uses these settings to join requests into batches. One request is not changed.
    Row {
        operators: "BatchFunction",
        attributes: "f num_batch_threads max_batch_size batch_timeout_micros max_enqueued_batches \
                     allowed_batch_sizes container shared_name batching_queue \
                     enable_large_batch_splitting batch_padding_policy mixed_priority_policy \
                     low_priority_max_batch_size low_priority_batch_timeout_micros \
                     low_priority_allowed_batch_sizes low_priority_max_enqueued_batches \
                     enable_priority_aware_batch_scheduler num_warmup_batch_threads \
                     enable_priority_aware_batch_scheduler_resplit \
                     per_criticality_batch_timeout_micros enable_batching_task_lazy_cancellation",
    },
    Row {
        operators: "If StatelessIf",
        attributes: "then_branch else_branch output_shapes",
    },
    Row {
        operators: "Case StatelessCase",
        attributes: "branches output_shapes",
    },
    Row {
        operators: "While StatelessWhile",
        attributes: "cond body output_shapes",
    },
    Row {
        operators: "CTCBeamSearchDecoder",
        attributes: "beam_width top_paths merge_repeated",
    },
    Row {
        operators: "XlaCallModule",
        attributes: "module version platforms dim_args_spec Sout function_list disabled_checks \
                     has_token_input_output use_shardy_partitioner",
    },
    Row {
        operators: "TensorList* EmptyTensorList",
        attributes: "element_shape num_elements resize_if_index_out_of_bounds",
    },
    // The walk translates these for tensor lists, and passes them on for tensors.
    Row {
        operators: "AddN ZerosLike",
        attributes: "",
    },
    Row {
        operators: "TensorArray*",
        attributes: "element_shape element_shape_except0 dynamic_size clear_after_read \
                     identical_element_shapes tensor_array_name source",
    },
    Row {
        operators: "VarHandleOp Variable VariableV2",
        attributes: "shape container shared_name debug_name allowed_devices",
    },
    Row {
        operators: "ReadVariableOp VariableShape VarIsInitializedOp IsVariableInitialized \
                    Assign AssignAdd AssignSub AssignVariableOp AssignAddVariableOp \
                    AssignSubVariableOp RestoreV2 DisableCopyOnRead",
        attributes: "",
    },
    Row {
        operators: "ResourceGather",
        attributes: "batch_dims",
    },
    Row {
        operators: "ResourceGatherNd ResourceScatter* ScatterUpdate ScatterAdd ScatterSub \
                    ScatterMul ScatterDiv ScatterMax ScatterMin ScatterNdUpdate ScatterNdAdd \
                    ScatterNdSub ScatterNdMax ScatterNdMin",
        attributes: "bad_indices_policy",
    },
    Row {
        operators: "ResourceStridedSliceAssign StridedSliceAssign",
        attributes: "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
    },
    Row {
        operators: "Apply* ResourceApply* SparseApply* ResourceSparseApply*",
        attributes: "use_nesterov update_slots multiply_linear_by_lr",
    },
    // A dense table's other attributes only tune its buckets.
    Row {
        operators: "MutableHashTableOfTensors* AnonymousMutableHashTableOfTensors \
                    MutableDenseHashTable* AnonymousMutableDenseHashTable",
        attributes: "container shared_name use_node_name_sharing value_shape initial_num_buckets \
                     max_load_factor",
    },
    Row {
        operators: "HashTable HashTableV2 MutableHashTable MutableHashTableV2 AnonymousHashTable \
                    AnonymousMutableHashTable",
        attributes: "container shared_name use_node_name_sharing",
    },
    Row {
        operators: "InitializeTable InitializeTableV2 LookupTableFind* LookupTableSize* \
                    LookupTableExport* LookupTableImport*",
        attributes: "",
    },
    Row {
        operators: "InitializeTableFromTextFile*",
        attributes: "key_index value_index vocab_size delimiter offset",
    },
];

/// [`TABLE`], arranged for the lookup that every node needs.
#[derive(Default)]
struct Index {
    by_name: HashMap<&'static str, &'static Row>,
    by_prefix: Vec<(&'static str, &'static Row)>,
}

impl Index {
    fn new() -> Self {
        let mut index = Self::default();
        for row in TABLE {
            for name in row.operators.split_ascii_whitespace() {
                if let Some(prefix) = name.strip_suffix('*') {
                    index.by_prefix.push((prefix, row));
                } else {
                    index.by_name.insert(name, row);
                }
            }
        }
        index
    }
}

fn find_row(op: &str) -> Option<&'static Row> {
    static INDEX: LazyLock<Index> = LazyLock::new(Index::new);
    if let Some(row) = INDEX.by_name.get(op) {
        return Some(row);
    }
    let mut prefixes = INDEX.by_prefix.iter();
    let (_, row) = prefixes.find(|(prefix, _)| op.starts_with(prefix))?;
    Some(row)
}

/// Whether the walk translates this operator itself.
pub(super) fn contains(op: &str) -> bool {
    find_row(op).is_some()
}

/// Refuses a node with an attribute that is neither listed for its operator nor harmless.
pub(super) fn check_attributes(node: &NodeDef) -> Result<()> {
    let listed = find_row(&node.op).map_or("", |row| row.attributes);
    ops::check_unread(node, |name| {
        // A function may leave an attribute to its callers. The walk would read the default.
        let is_left_open = matches!(
            proto::attribute(&node.attr, name),
            Some(Attribute::Placeholder(_))
        );
        !is_left_open && listed.split_ascii_whitespace().any(|known| known == name)
    })
}
