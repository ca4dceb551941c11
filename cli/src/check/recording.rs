//! Recorded outputs, taken apart by output and sample.

use tflc_ir::{Graph, Tensor};
use tflc_quant::compare::pair_ports;

use crate::{Array, Error, Monitor, Result, text};

/// For each output of the graph, a tensor for each of the first `count` samples.
pub fn per_sample(
    arrays: &[(String, Array)],
    graph: &Graph,
    count: usize,
    monitor: &dyn Monitor,
) -> Result<Vec<Vec<Tensor>>> {
    let wanted: Vec<&str> = graph.outputs().iter().map(|port| &*port.name).collect();
    let given: Vec<&str> = arrays.iter().map(|(name, _)| &**name).collect();
    let output = |(&name, paired): (&&str, Option<usize>)| {
        // `tflc run` saves an output whose shape varies as `NAME/0`, `NAME/1` and so on.
        let alone =
            |sample: usize| arrays.iter().find(|(key, _)| *key == format!("{name}/{sample}")).map(|(_, array)| array);
        if let Some(arrays) = (0..count).map(alone).collect::<Option<Vec<_>>>().filter(|_| !given.contains(&name)) {
            return arrays.into_iter().map(Array::tensor).collect();
        }
        let Some(position) = paired else {
            let cause = format!(
                "nothing is expected of the output {}, only of {}",
                text::names([name]),
                text::names(given.clone())
            );
            return Err(Error::data(cause).help("save one array for each output, under its name"));
        };
        let all = arrays[position].1.tensor()?;
        let (recorded, name) = (all.shape().first().copied().unwrap_or(0), text::names([name]));
        if recorded < count {
            let cause =
                format!("the data has {}, but {recorded} are recorded for {name}", text::count(count, "sample"));
            return Err(Error::data(cause).help("stack the outputs of the samples along a new axis 0"));
        }
        if recorded > count {
            monitor.note(&format!("compared the first {count} of the {recorded} samples recorded for {name}"));
        }
        rows(&all, count).map_err(Error::data)
    };
    wanted.iter().zip(pair_ports(&wanted, &given)).map(output).collect()
}

/// The first `count` slices along axis 0, of which there is at least one.
fn rows(all: &Tensor, count: usize) -> tflc_ir::Result<Vec<Tensor>> {
    let (shape, elements) = (&all.shape()[1..], all.len() / all.shape()[0]);
    let (bytes, width) = (all.bytes(), elements * all.dtype().size());
    let row = |index: usize| match all.strings() {
        Ok(strings) => Tensor::from_strings(shape, strings[index * elements..][..elements].to_vec()),
        Err(_) => Tensor::from_raw(all.dtype(), shape, bytes[index * width..][..width].to_vec()),
    };
    (0..count).map(row).collect()
}
