//! `BITCAST`, `QUANTIZE` of floats, and the fake quantization of quantization-aware training.

use tflc_ir::op::FakeQuantParams;
use tflc_ir::{DType, Tensor};

use crate::call::Call;
use crate::error::{Error, Result};
use crate::math::vector::map;
use crate::values::quantize::from_floats;
use crate::values::shape::AxisSplit;

pub fn bitcast(call: &Call, to: DType) -> Result<Tensor> {
    let mut out = call.output_buffer(to);
    out.bytes().copy_from_slice(&call.input(0).bytes());
    out.finish()
}

pub fn quantize(call: &Call) -> Result<Tensor> {
    let Some(quant) = call.result_quant() else {
        return Err(Error::Unsupported("QUANTIZE without a scale".into()));
    };
    from_floats(call.input(0), call.dtype, quant)
}

/// Rounds each float to the nearest value that its channel can represent.
pub fn fake_quant(call: &Call, params: &FakeQuantParams) -> Result<Tensor> {
    let input = call.floats(0)?;
    // This many consecutive elements belong to one channel.
    let run_len = match params.axis {
        Some(axis) => AxisSplit::new(call.shape, axis).inner,
        None => params.block_size.unwrap_or(input.len()),
    };
    let mut out = call.output_buffer(DType::F32);
    let runs = input.chunks(run_len).zip(out.values().chunks_mut(run_len));
    let channels = (0..params.scales.len()).cycle();
    for ((input, out), channel) in runs.zip(channels) {
        map(input, out, |x| params.apply(x, channel));
    }
    out.finish()
}
