//! Splits recorded outputs, as `tflc run` saves them, into one tensor for each output and sample.

use tflc_analysis::compare::pair_ports;
use tflc_ir::{Module, Tensor};

use crate::data::{Selection, channels_last};
use crate::model::{entry_graph, moved_ports};
use crate::{Array, Error, Monitor, Result, text};

/// For each output of the module's entry graph, a tensor for each selected sample.
pub fn split(
    arrays: &[(String, Array)],
    module: &Module,
    selection: &Selection,
    monitor: &dyn Monitor,
) -> Result<Vec<Vec<Tensor>>> {
    let graph = entry_graph(module);
    let moved = moved_ports(module);
    let output_names: Vec<&str> = graph.outputs().iter().map(|port| &*port.name).collect();
    let array_names: Vec<&str> = arrays.iter().map(|(name, _)| &**name).collect();
    let partners = pair_ports(&output_names, &array_names);

    let mut recorded = Vec::new();
    for (port, partner) in graph.outputs().iter().zip(partners) {
        let name = &*port.name;
        let numbered = numbered_arrays(arrays, name);
        let mut tensors = Vec::new();
        if !numbered.is_empty() && !array_names.contains(&name) {
            for row in selected_rows(numbered.len(), selection, name, monitor)? {
                tensors.push(numbered[row].to_tensor()?);
            }
        } else if let Some(position) = partner {
            let (_, array) = &arrays[position];
            let stacked = array.to_tensor()?;
            let count = stacked.shape().first().copied().unwrap_or(0);
            let rows = selected_rows(count, selection, name, monitor)?;
            tensors = take_rows(&stacked, &rows).map_err(Error::data)?;
        } else {
            let cause = format!(
                "nothing is expected of the output {}, only of {}",
                text::quote(name),
                text::quote_all(array_names)
            );
            return Err(Error::data(cause).help("save one array for each output, under its name"));
        }
        if moved.outputs.contains(&port.name) {
            // The recording may come from the source model, which has the channels first.
            for tensor in &mut tensors {
                if !graph.shape(port.value).admits(tensor.shape()) {
                    *tensor = channels_last(tensor)?;
                }
            }
        }
        recorded.push(tensors);
    }
    Ok(recorded)
}

/// The arrays `NAME/0`, `NAME/1` and so on, which stand for an output whose shape varies.
fn numbered_arrays<'a>(arrays: &'a [(String, Array)], name: &str) -> Vec<&'a Array> {
    let mut numbered = Vec::new();
    loop {
        let wanted = format!("{name}/{}", numbered.len());
        match arrays.iter().find(|(key, _)| *key == wanted) {
            Some((_, array)) => numbered.push(array),
            None => return numbered,
        }
    }
}

/// The rows of a recording that belong to the selected samples.
///
/// The recording may be of all the data, or of the selection alone.
fn selected_rows(
    recorded: usize,
    selection: &Selection,
    output: &str,
    monitor: &dyn Monitor,
) -> Result<Vec<usize>> {
    if recorded == selection.len() {
        return Ok((0..recorded).collect());
    }
    let output = text::quote(output);
    let total = selection.total();
    let rows: Vec<usize> = (0..selection.len())
        .map(|index| selection.position(index))
        .collect();
    if rows.iter().any(|&row| row >= recorded) {
        let samples = text::count(total, "sample");
        let cause = format!("the data has {samples}, but {recorded} are recorded for {output}");
        let help = "stack the outputs of all the samples along a new axis 0";
        return Err(Error::data(cause).help(help));
    }
    if recorded > total {
        monitor.note(&format!(
            "the data has only the first {total} of the {recorded} samples recorded for {output}"
        ));
    }
    Ok(rows)
}

/// Takes these slices along axis 0. There is at least one, so that axis exists and is not empty.
fn take_rows(stacked: &Tensor, rows: &[usize]) -> tflc_ir::Result<Vec<Tensor>> {
    let row_shape = &stacked.shape()[1..];
    let row_elements = stacked.len() / stacked.shape()[0];
    let row_bytes = row_elements * stacked.dtype().size();
    let bytes = stacked.bytes();
    let mut tensors = Vec::new();
    for &row in rows {
        let tensor = if let Ok(strings) = stacked.strings() {
            let strings = &strings[row * row_elements..][..row_elements];
            Tensor::from_strings(row_shape, strings.to_vec())?
        } else {
            let bytes = &bytes[row * row_bytes..][..row_bytes];
            Tensor::from_raw(stacked.dtype(), row_shape, bytes.to_vec())?
        };
        tensors.push(tensor);
    }
    Ok(tensors)
}
