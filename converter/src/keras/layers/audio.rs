//! The spectrogram layers of Keras 3.

use std::f64::consts::{LN_10, TAU};

use tflc_ir::ensure;
use tflc_ir::op::{Padding, Reduce, Unary};

use super::convolution::{Geometry, Kind, convolve};
use super::dense::project;
use super::normalization::EPSILON;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::arithmetic::pow;
use crate::builder::ops::elementary::atan2;
use crate::builder::ops::fourier::rfft;
use crate::builder::ops::movement::{MirrorMode, mirror_pad};
use crate::builder::ops::window::Layout;
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one("MelSpectrogram", mel_spectrogram).ignores("top_db min_power ref_power"),
    one("STFTSpectrogram", stft_spectrogram).ignores("fft_length window periodic scaling"),
];

fn mel_spectrogram(call: Call) -> Result<Val> {
    let length = call.positive("fft_length")?;
    let magnitudes = short_time_spectra(call, true)?.unary(Unary::ComplexAbs);
    let powers = pow(magnitudes, call.cx.float(call.get("mag_exp", 2.0)));
    let mut mel = project(powers, mel_filters(call, length / 2 + 1)?)?;
    if call.get("power_to_db", true) {
        let floor = call.get("min_power", 1e-10f64);
        let reference = call.get("ref_power", 1.0f64).abs().max(floor);
        let decibels = mel.max(floor).log() * (10.0 / LN_10) - 10.0 * reference.log10();
        mel = decibels.max(decibels.reduce_all(Reduce::Max) - call.get("top_db", 80.0f64));
    }
    mel.transpose_matrices()
}

/// The complex spectra of the windowed frames of the input. To centre the frames, the signal is
/// mirrored at both ends by half a frame.
pub fn short_time_spectra(call: Call, is_centred: bool) -> Result<Val> {
    let length = call.positive("fft_length")?;
    let mut x = call.floats();
    if is_centred {
        let mut amounts = vec![0; 2 * x.axis(-1)?];
        amounts.extend([length / 2; 2]);
        let paddings = call.cx.sizes(&amounts).reshape(&[-1, 2]);
        x = mirror_pad(x, paddings, MirrorMode::Reflect);
    }
    let frames = frames(x, length, call.positive("sequence_stride")?)?;
    rfft(frames * window(call, length)?, length)
}

/// Replaces the last axis by `[frames, length]`.
pub fn frames(x: Val, length: usize, stride: usize) -> Result<Val> {
    let starts = ((x.size(-1) - length + stride).max(0) / stride).iota() * stride;
    let positions = starts.expand_dims(1) + x.cx.size(length).iota();
    Ok(x.gather(positions, x.axis(-1)? as i32))
}

/// A window of `sequence_length` elements, in the middle of a frame.
pub fn window(call: Call, frame_length: usize) -> Result<Val> {
    let length = call.get("sequence_length", frame_length);
    ensure!(
        (2..=frame_length).contains(&length),
        "its window does not fit its frames"
    );
    if call.json("window").is_null() {
        return Ok(call.cx.float(1.0));
    }
    let mean = match call.choice("window", &["hann", "hamming"])? {
        "hann" => 0.5,
        _ => 0.54,
    };
    // TensorFlow's periodic window of an odd length is symmetric.
    let period = (length - length % 2) as f64;
    let start = (frame_length - length) / 2;
    Ok(call.cx.matrix([1, frame_length], |_, position| {
        match position.checked_sub(start).filter(|&index| index < length) {
            Some(index) => mean - (1.0 - mean) * (TAU * index as f64 / period).cos(),
            None => 0.0,
        }
    }))
}

/// Triangles that are evenly spaced on HTK's mel scale. The bin at 0 Hz has no weight.
fn mel_filters(call: Call, bins: usize) -> Result<Val> {
    let bands = call.positive("num_mel_bins")?;
    let nyquist = call.required::<f64>("sampling_rate")? / 2.0;
    let lowest = to_mel(call.get("min_freq", 20.0));
    let spacing = (to_mel(call.get("max_freq", nyquist.floor())) - lowest) / (bands + 1) as f64;
    Ok(call.cx.matrix([bins, bands], |bin, band| {
        if bin == 0 {
            return 0.0;
        }
        let mel = to_mel(nyquist * bin as f64 / (bins - 1) as f64);
        let distance = (mel - lowest) / spacing - (band + 1) as f64;
        (1.0 - distance.abs()).max(0.0)
    }))
}

fn to_mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

/// The layer's weights are the windowed bases of the DFT, which each channel is convolved with.
fn stft_spectrogram(call: Call) -> Result<Val> {
    let cx = call.cx;
    let is_channels_last = call.layout() == Layout::ChannelsLast;
    let mut x = call.floats();
    if is_channels_last {
        x = x.transpose(&[0, 2, 1]);
    }
    let signals = x.reshape_to(&[x.size(0) * x.size(1), x.size(2), cx.int(1)]);
    let spectra = spectra(call, signals)?;
    let y = spectra.reshape_to(&[x.size(0), x.size(1), spectra.size(1), spectra.size(2)]);
    match (is_channels_last, call.get("expand_dims", false)) {
        (true, true) => Ok(y.transpose(&[0, 2, 3, 1])),
        (true, false) => y.transpose(&[0, 2, 1, 3]).flatten_last(2),
        (false, true) => Ok(y),
        (false, false) => {
            let sizes = [y.size(0), y.size(1) * y.size(3), y.size(2)];
            Ok(y.transpose(&[0, 1, 3, 2]).reshape_to(&sizes))
        }
    }
}

/// The result has the shape `[signals, frames, frequencies]`.
fn spectra<'a>(call: Call<'a>, signals: Val<'a>) -> Result<Val<'a>> {
    let mut geometry = Geometry::plain(1, call.get("padding", Padding::Valid));
    let half_frame = call.positive("frame_length")? / 2;
    geometry.strides = vec![call.get("frame_step", half_frame).max(1)];
    let mut parts = Vec::new();
    for kernel in ["real_kernel", "imag_kernel"] {
        if let Some(kernel) = call.optional_weight(kernel) {
            parts.push(convolve(signals, kernel, Kind::Full, &geometry)?);
        }
    }
    let modes = ["log", "magnitude", "psd", "angle", "stft", "real", "imag"];
    let mode = call.choice("mode", &modes)?;
    let [real, imaginary] = parts[..] else {
        return Ok(call.cx.concat(&parts, 2));
    };
    let power = real.square() + imaginary.square();
    let magnitude = power.max(EPSILON).sqrt();
    Ok(match mode {
        "log" => magnitude.log(),
        "magnitude" => magnitude,
        "angle" => atan2(imaginary, real),
        "psd" => {
            // The frequencies between 0 and Nyquist's also stand for their negative twins.
            let bins = power.size(2).iota();
            let has_twin = bins.greater(0) & bins.less(power.size(2) - 1);
            power * (has_twin.to_f32() + 1.0)
        }
        _ => call.cx.concat(&parts, 2),
    })
}
