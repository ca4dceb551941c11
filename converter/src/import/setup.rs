//! Finds the nodes that TensorFlow runs when it loads a model.

use tflc_ir::Tensor;
use tflc_schema::tensorflow::collection_def::Kind;
use tflc_schema::tensorflow::tensor_info::Encoding;
use tflc_schema::tensorflow::{AssetFileDef, MetaGraphDef, TensorInfo};

use super::graph::{Body, Edge, Input};

fn tensor_name(info: &TensorInfo) -> Option<&str> {
    match info.encoding.as_ref()? {
        Encoding::Name(name) => Some(name),
        _ => None,
    }
}

fn collection<'m>(meta: &'m MetaGraphDef, key: &str) -> Option<&'m Kind> {
    meta.collection_def.iter().find(|entry| entry.key == key)?.value.as_ref()?.kind.as_ref()
}

/// The initializers of variables and tables, the restore operator, and the model's main operator.
pub(super) fn goals(meta: &MetaGraphDef, body: &Body) -> Vec<Input> {
    let restore = meta.saver_def.as_ref().and_then(|saver| body.edge(&saver.restore_op_name));
    let sets_up = |&node: &usize| match body.operands(node).collect::<Vec<_>>()[..] {
        [variable, value] if matches!(body.op(node), "Assign" | "AssignVariableOp") => {
            let is_initializer = body.nodes[node].name.strip_prefix(&body.nodes[variable.node].name) == Some("/Assign");
            is_initializer || (restore.is_none() && body.op(body.source(value, |_| false).node) == "RestoreV2")
        }
        _ => {
            body.op(node).starts_with("InitializeTable")
                || body.op(node).starts_with("LookupTableImport") && is_fixed(body, node)
        }
    };
    let listed = ["saved_model_main_op", "legacy_init_op", "table_initializer"].into_iter().flat_map(|key| {
        match collection(meta, key) {
            Some(Kind::NodeList(list)) => &list.value[..],
            _ => &[],
        }
    });
    let signatures = meta.signature_def.iter().filter(|entry| entry.key == "__saved_model_init_op");
    let outputs = signatures.flat_map(|entry| &entry.value).flat_map(|signature| &signature.outputs);
    let names = listed.map(String::as_str).chain(outputs.filter_map(|output| tensor_name(output.value.as_ref()?)));
    let named = restore.into_iter().chain(names.filter_map(|name| body.edge(name))).map(|edge| edge.node);
    (0..body.nodes.len()).filter(sets_up).chain(named).map(Input::Control).collect()
}

/// Whether the table that `node` takes can be filled only once.
fn is_fixed(body: &Body, node: usize) -> bool {
    body.operands(node).next().is_some_and(|table| body.op(table.node).starts_with("HashTable"))
}

/// The tensors that are fed the name of a file under `assets/`.
pub(super) fn assets(meta: &MetaGraphDef, body: &Body) -> Vec<(Edge, Tensor)> {
    let packed = match collection(meta, "saved_model_assets") {
        Some(Kind::AnyList(list)) => &list.value[..],
        _ => &[],
    };
    let packed = packed.iter().filter_map(|any| prost::Message::decode(any.value.clone()).ok());
    let fed = |asset: AssetFileDef| {
        let edge = body.edge(tensor_name(asset.tensor_info.as_ref()?)?)?;
        Some((edge, Tensor::from_strings(&[], vec![asset.filename.into()]).ok()?))
    };
    meta.asset_file_def.iter().cloned().chain(packed).filter_map(fed).collect()
}
