//! Refuses a node that has an attribute which the front end did not read.
//!
//! TensorFlow keeps adding attributes to old operators, and some of them change the result.
//! Converting such a node as if the attribute were not there would give a wrong model in silence.
//! This file lists the attributes that are known to be safe to pass over.

use tflc_schema::tensorflow::attr_value::Value;
use tflc_schema::tensorflow::{AttrEntry, NodeDef};

use crate::builder::Result;
use crate::refusal::Refusal;

/// Attributes that change no result of any operator that has them.
const HARMLESS_EVERYWHERE: &[&str] = &[
    // These count operands, which the node lists anyway.
    "N",
    "Nordering_token",
    "num_args",
    "num_host_args",
    "num_side_inputs",
    // These are hints for speed.
    "a_is_sparse",
    "b_is_sparse",
    "parallel_iterations",
    "precision_config",
    "use_cudnn_on_gpu",
    "use_locking",
    // These only concern gradients.
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "sparse_gradient",
    // These turn invalid operands into errors.
    "validate_indices",
    "validate_shape",
];

/// Attributes of some operators.
struct Known {
    /// The operators, separated by spaces. A name that ends in `*` is a prefix.
    operators: &'static str,
    /// The attributes, separated by spaces. A `*` stands for all.
    attributes: &'static str,
}

/// Attributes of the stateless operators that change no result.
const HARMLESS: &[Known] = &[
    // These operators pass their input on, and only log, check or place it.
    Known {
        operators: "CheckNumerics* PreventGradient Print DebugIdentity* XlaSharding",
        attributes: "*",
    },
    // With one replica, there is nothing to combine, and no device to talk to.
    Known {
        operators: "CollectiveReduce* CollectiveGatherV2",
        attributes: "merge_op final_op group_key instance_key subdiv_offsets wait_for \
                     communication_hint timeout_seconds is_stateless max_subdivs_per_device",
    },
    Known {
        operators: "XlaAllReduce",
        attributes: "reduce_op mode",
    },
    Known {
        operators: "TPUReplicatedInput",
        attributes: "index is_mirrored_variable is_packed",
    },
    Known {
        operators: "TPUReplicateMetadata",
        attributes: "*",
    },
    // The operands have this shape themselves.
    Known {
        operators: "AccumulateNV2",
        attributes: "shape",
    },
    // This chooses the rounding of casts between float types, which all become float32.
    Known {
        operators: "Cast",
        attributes: "Truncate",
    },
    // Zeros are as good as uninitialized memory.
    Known {
        operators: "Empty",
        attributes: "init",
    },
    // Sorted results are as good as results in any order.
    Known {
        operators: "TopK*",
        attributes: "sorted",
    },
];

impl Known {
    fn has_operator(&self, op: &str) -> bool {
        matches_any(self.operators, op)
    }

    fn has_attribute(&self, name: &str) -> bool {
        matches_any(self.attributes, name)
    }
}

fn matches_any(patterns: &str, name: &str) -> bool {
    let mut patterns = patterns.split_ascii_whitespace();
    patterns.any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    })
}

/// Refuses the first attribute that was neither read nor is harmless.
pub fn check_unread(def: &NodeDef, was_read: impl Fn(&str) -> bool) -> Result<()> {
    for entry in &def.attr {
        let name = &*entry.key;
        if is_always_harmless(entry) || was_read(name) || is_harmless_for(&def.op, name) {
            continue;
        }
        return Err(Refusal::unsupported(
            format!("has the attribute `{name}`, which tflc does not know and cannot ignore"),
            "export the model without it; a SavedModel omits attributes that have their default",
        ));
    }
    Ok(())
}

fn is_harmless_for(op: &str, name: &str) -> bool {
    let mut rows = HARMLESS.iter();
    rows.any(|known| known.has_operator(op) && known.has_attribute(name))
}

fn is_always_harmless(entry: &AttrEntry) -> bool {
    // TensorFlow's kernels never see the names that start with an underscore.
    if entry.key.starts_with('_') {
        return true;
    }
    let value = entry.value.as_ref().and_then(|value| value.value.as_ref());
    // Element types come with the operands. A lowering that needs another one reads it.
    let is_type = match value {
        None | Some(Value::Type(_)) => true,
        Some(Value::List(list)) => {
            list.s.is_empty()
                && list.i.is_empty()
                && list.f.is_empty()
                && list.b.is_empty()
                && list.shape.is_empty()
                && list.tensor.is_empty()
                && list.func.is_empty()
        }
        Some(_) => false,
    };
    is_type || HARMLESS_EVERYWHERE.contains(&&*entry.key)
}
