//! VHLO's operators, and the names of their attributes.
//!
//! Since StableHLO 0.15 a file stores an operator's attributes as *properties*: without names, in
//! the alphabetical order of those names. An operator gets a new version, such as `gather_v2`,
//! whenever its attributes change. `VhloOps.td` of StableHLO lists them.

use std::sync::Arc;

pub struct Operator {
    /// As [`Operation::kind`](crate::stablehlo::program::Operation::kind) has it.
    pub kind: Arc<str>,
    /// In alphabetical order.
    pub attribute_names: Vec<Arc<str>>,
}

impl Operator {
    pub fn new(dialect: &str, name: &str) -> Self {
        if dialect == "vhlo"
            && let Some((kind, version)) = name.rsplit_once("_v")
            && let Ok(version) = version.parse()
            && let Some(names) = attribute_names(kind, version)
        {
            let names = names.iter().flat_map(|part| part.split_ascii_whitespace());
            let mut attribute_names: Vec<Arc<str>> = names.map(Arc::from).collect();
            attribute_names.sort_unstable();
            return Self {
                kind: kind.into(),
                attribute_names,
            };
        }
        Self {
            kind: format!("{dialect}.{name}").into(),
            attribute_names: Vec::new(),
        }
    }
}

const CONVOLUTION: &str = "window_strides lhs_dilation rhs_dilation window_reversal \
    input_batch_dimension input_feature_dimension input_spatial_dimensions \
    kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions \
    output_batch_dimension output_feature_dimension output_spatial_dimensions \
    feature_group_count batch_group_count precision_config";
const CUSTOM_CALL: &str = "call_target_name has_side_effect backend_config api_version \
    called_computations operand_layouts result_layouts output_operand_aliases";
const DOT_GENERAL: &str = "lhs_batching_dimensions rhs_batching_dimensions \
    lhs_contracting_dimensions rhs_contracting_dimensions precision_config";
const DOT_ALGORITHM: &str = "lhs_precision_type rhs_precision_type accumulation_type \
    lhs_component_count rhs_component_count num_primitive_operations allow_imprecise_accumulation";
const GATHER: &str =
    "offset_dims collapsed_slice_dims start_index_map index_vector_dim indices_are_sorted";
const GATHER_BATCHES: &str = "operand_batching_dims start_indices_batching_dims";
const SCATTER: &str = "update_window_dims inserted_window_dims scatter_dims_to_operand_dims \
    index_vector_dim indices_are_sorted unique_indices";

/// Lists of names that spaces separate, or `None` for a version that is newer than tflc.
fn attribute_names(kind: &str, version: u32) -> Option<&'static [&'static str]> {
    Some(match (kind, version) {
        ("batch_norm_inference" | "batch_norm_training", 1) => &["epsilon feature_index"],
        ("broadcast", 1) => &["broadcast_sizes"],
        ("broadcast_in_dim", 1) => &["broadcast_dimensions"],
        ("call", 1) => &["callee"],
        ("cholesky", 1) => &["lower"],
        ("compare", 1) => &["comparison_direction compare_type"],
        ("composite", 1 | 2) => &["name composite_attributes decomposition version"],
        ("concatenate" | "get_dimension_size" | "set_dimension_size", 1) => &["dimension"],
        ("constant", 1) => &["value"],
        ("convolution" | "dynamic_conv", 1) => &[CONVOLUTION, "padding"],
        ("dynamic_conv", 2) => &[CONVOLUTION],
        ("custom_call", 1) => &[CUSTOM_CALL],
        ("custom_call", 2) => &[CUSTOM_CALL, "result_tilings"],
        ("dot", 1) => &["precision_config"],
        ("dot_general", 1) => &[DOT_GENERAL],
        ("dot_general", 2) => &[DOT_GENERAL, DOT_ALGORITHM],
        ("dynamic_broadcast_in_dim", 1) => {
            &["broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions"]
        }
        ("dynamic_gather", 1) => &[GATHER],
        ("dynamic_gather", 2) => &[GATHER, GATHER_BATCHES],
        ("dynamic_slice", 1) => &["slice_sizes"],
        ("einsum" | "unary_einsum", 1) => &["einsum_config"],
        ("fft", 1) => &["fft_type fft_length"],
        ("func", 1) => &["sym_name function_type sym_visibility arg_attrs res_attrs"],
        ("gather", 1) => &[GATHER, "slice_sizes"],
        ("gather", 2) => &[GATHER, GATHER_BATCHES, "slice_sizes"],
        ("get_tuple_element", 1) => &["index"],
        ("iota" | "dynamic_iota", 1) => &["iota_dimension"],
        ("map" | "reduce" | "reverse", 1) => &["dimensions"],
        ("pad", 1) => &["edge_padding_low edge_padding_high interior_padding"],
        ("reduce_precision", 1) => &["exponent_bits mantissa_bits"],
        ("reduce_window", 1) => {
            &["window_dimensions window_strides base_dilations window_dilations padding"]
        }
        ("scatter", 1) => &[SCATTER],
        ("scatter", 2) => &[SCATTER, "input_batching_dims scatter_indices_batching_dims"],
        ("slice", 1) => &["start_indices limit_indices strides"],
        ("sort", 1) => &["dimension is_stable"],
        ("torch_index_select", 1) => &["dim batch_dims"],
        ("transpose", 1) => &["permutation"],
        ("triangular_solve", 1) => &["left_side lower unit_diagonal transpose_a"],
        (
            "cbrt"
            | "cosine"
            | "exponential"
            | "exponential_minus_one"
            | "log"
            | "log_plus_one"
            | "logistic"
            | "rsqrt"
            | "sine"
            | "sqrt"
            | "tan"
            | "tanh",
            2,
        ) => &["result_accuracy"],
        ("all_gather" | "all_reduce" | "all_to_all" | "collective_broadcast", 2) => &[],
        // These have no attributes, or no lowering that would read them.
        (_, 1) => &[],
        _ => return None,
    })
}
