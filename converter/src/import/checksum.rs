//! Identifies a model, so that saved calibration statistics are not applied to another one.

use serde_json::json;

use super::{ImportOptions, Layout, ModelFile};

impl ModelFile {
    /// The CRC-32C of the graph, of its weights' index, and of the options that select a part of
    /// it. This catches a mix-up, and not a forgery.
    ///
    /// Saved statistics hold the result, so it must never change for the same arguments.
    pub fn checksum(&self, options: &ImportOptions) -> String {
        let (graph, weights_digest) = match self {
            Self::Tflite(bytes) => (bytes, None),
            Self::Source(model) => (model.bytes(), model.weights_digest(options)),
        };
        format!(
            "{:08x}{:08x}{:08x}",
            crc32c::crc32c(graph),
            crc32c::crc32c(&weights_digest.unwrap_or_default()),
            crc32c::crc32c(selection(options).as_bytes()),
        )
    }
}

fn selection(options: &ImportOptions) -> String {
    let inputs: Vec<_> = options
        .inputs
        .iter()
        .map(|input| (&input.name, &input.shape))
        .collect();
    let mut selection = vec![
        json!(inputs),
        json!(options.outputs),
        json!(options.constants),
        json!(options.signatures),
        json!(options.tags),
        json!(options.keep_lstm_loops),
    ];
    // An option that is not given adds nothing, so adding one leaves saved checksums as they are.
    if let Some(batch) = options.batch {
        selection.push(json!({ "batch": batch }));
    }
    if options.layout == Layout::Nhwc {
        selection.push(json!({ "layout": "nhwc" }));
    }
    json!(selection).to_string()
}
