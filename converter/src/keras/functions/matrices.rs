//! Linear algebra, diagonals and Fourier transforms.

use tflc_ir::ensure;
use tflc_ir::op::Reduce;

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::complex::Complex;
use crate::builder::ops::diagonals::{Band, band_part, take_diagonals};
use crate::builder::ops::fourier::{self, Direction};
use crate::builder::ops::linalg::{self, Triangle};
use crate::builder::ops::scatter::invert_permutation;
use crate::keras::call::{Call, Masked, unmasked};
use crate::keras::layers::audio::{frames, short_time_spectra};
use crate::keras::layers::dense::project;
use crate::keras::lowering::{Lowering, binary, many, one};

pub const TABLE: &[Lowering] = &[
    one("ops.Inv tf.inv", |call| {
        call.forbid("adjoint")?;
        linalg::inverse(call.floats())
    }),
    one("ops.Det tf.det", |call| linalg::determinant(call.floats())),
    one("ops.Cholesky tf.cholesky", |call| {
        call.forbid("upper")?;
        linalg::cholesky(call.floats())
    }),
    one("ops.Solve tf.solve", |call| {
        call.forbid("adjoint")?;
        solve(call, linalg::solve)
    })
    .takes("x y|rhs"),
    one("ops.SolveTriangular", |call| {
        let is_lower = call.get("lower", false);
        let triangle = if is_lower {
            Triangle::Lower
        } else {
            Triangle::Upper
        };
        solve(call, |a, b| linalg::triangular_solve(a, b, triangle))
    })
    .takes("x y"),
    one("ops.Cross tf.cross", |call| {
        for key in ["axisa", "axisb", "axisc", "axis"] {
            if call.get(key, -1) != -1 {
                return Err(call.unsupported_value(key));
            }
        }
        let [a, b] = call.pair("x", "y");
        linalg::cross(a, b)
    })
    .takes("x y|b"),
    binary("ops.Outer", |a, b| a.flatten().expand_dims(1) * b.flatten()),
    binary("ops.Vdot", |a, b| {
        (a.flatten() * b.flatten()).reduce_all(Reduce::Sum)
    }),
    one("ops.Inner", inner_product).takes("x y"),
    one("ops.CDist", |call| {
        let [a, b] = call.pair("x", "y").map(Val::to_f32);
        let squares = (a.expand_dims(-2) - b.expand_dims(-3)).square();
        Ok(squares.reduce(Reduce::Sum, &[squares.axis(-1)?]).sqrt())
    })
    .takes("x y"),
    many("ops.Slogdet", |call| {
        let determinant = linalg::log_determinant(call.floats())?;
        Ok(unmasked([determinant.sign, determinant.log_magnitude]))
    }),
    one("ops.Logdet", |call| {
        Ok(linalg::log_determinant(call.floats())?.log_magnitude)
    }),
    many("ops.LuFactor", |call| {
        let x = call.floats();
        ensure!(x.rank()? == 2, "its input is no matrix");
        let lu = linalg::lu(x)?;
        Ok(unmasked([lu.factors, invert_permutation(lu.permutation)]))
    }),
    many("ops.Qr", |call| {
        let is_full = call.choice("mode", &["reduced", "complete"])? == "complete";
        let factors = linalg::qr(call.floats(), is_full)?;
        Ok(unmasked([factors.q, factors.r]))
    }),
    one("ops.CholeskyInverse", |call| {
        call.forbid("upper")?;
        let lower = band_part(call.floats(), call.cx.int(-1), call.cx.int(0));
        let inverse = linalg::inverse(lower)?;
        project(inverse.transpose_matrices()?, inverse)
    }),
    one("ops.MatrixPower", matrix_power),
    one("ops.Diagonal", diagonal),
    one("ops.Trace", |call| {
        let elements = diagonal(call)?;
        Ok(elements.reduce(Reduce::Sum, &[elements.axis(-1)?]))
    }),
    one("tf.band_part tf.MatrixBandPart", |call| {
        let [below, above] = ["num_lower", "num_upper"].map(|key| call.tensor(key).to_i32());
        Ok(band_part(call.input(), below, above))
    })
    .takes("x num_lower num_upper"),
    one("ops.ExtractSequences", |call| {
        let length = call.positive("sequence_length")?;
        frames(call.input(), length, call.positive("sequence_stride")?)
    }),
    many("ops.STFT", |call| {
        Ok(parts(short_time_spectra(call, call.get("center", true))?))
    }),
    many("ops.RFFT", |call| {
        let x = call.floats();
        let length = call.get("fft_length", x.static_size(-1, "input")?);
        ensure!(length > 0, "its length is 0");
        Ok(parts(fourier::rfft(x, length)?))
    }),
    many("ops.FFT", |call| {
        Ok(parts(fourier::fft(joined(call)?, Direction::Forward)?))
    }),
    many("ops.FFT2", |call| {
        Ok(parts(fourier::fft_2d(joined(call)?, Direction::Forward)?))
    }),
    many("ops.IFFT2", |call| {
        Ok(parts(fourier::fft_2d(joined(call)?, Direction::Inverse)?))
    }),
    one("ops.IRFFT", |call| {
        let spectrum = joined(call)?;
        let bins = spectrum.static_size(-1, "input")?;
        let length = call.get("fft_length", 2 * bins.saturating_sub(1));
        ensure!(length > 0, "its length is 0");
        fourier::irfft(spectrum, length)
    }),
];

/// The right side may be a batch of vectors.
fn solve<'a>(
    call: Call<'a>,
    solver: impl FnOnce(Val<'a>, Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let [a, b] = call.pair("x", "y");
    if b.rank()? < a.rank()? {
        return Ok(solver(a, b.expand_dims(-1))?.squeeze(vec![-1]));
    }
    solver(a, b)
}

fn inner_product(call: Call) -> Result<Val> {
    let [a, b] = call.pair("x", "y");
    if a.rank()? == 0 || b.rank()? == 0 {
        return Ok(a * b);
    }
    let sizes = [&a.sizes()?[..a.axis(-1)?], &b.sizes()?[..b.axis(-1)?]].concat();
    let [a, b] = [a, b].map(|x| x.reshape_to(&[call.cx.int(-1), x.size(-1)]));
    Ok(project(a, b.transpose_matrices()?)?.reshape_to(&sizes))
}

/// By repeated squaring, from the highest bit of the exponent down.
fn matrix_power(call: Call) -> Result<Val> {
    let exponent: i32 = call.required("n")?;
    let mut base = call.input();
    if exponent == 0 {
        let ones = base.scalar(1.0).fill_like(base);
        return Ok(band_part(ones, call.cx.int(0), call.cx.int(0)));
    }
    if exponent < 0 {
        base = linalg::inverse(base.to_f32())?;
    }
    let bits = exponent.unsigned_abs();
    let mut power = base;
    for bit in (0..bits.ilog2()).rev() {
        power = project(power, power)?;
        if (bits >> bit) & 1 == 1 {
            power = project(power, base)?;
        }
    }
    Ok(power)
}

/// The diagonal becomes the last axis.
fn diagonal(call: Call) -> Result<Val> {
    let x = call.input();
    let axes = [x.axis(call.get("axis1", 0))?, x.axis(call.get("axis2", 1))?];
    let mut order = Vec::from_iter(0..x.rank()?);
    order.retain(|axis| !axes.contains(axis));
    order.extend(axes);
    let offset = call.get("offset", 0);
    take_diagonals(x.transpose(&order), &Band::new(offset, offset)?, None)
}

/// Keras passes a complex tensor as its real and its imaginary part.
pub fn joined(call: Call) -> Result<Val> {
    let [re, im] = call.tensors("x")[..] else {
        return Err(call.unsupported_value("x"));
    };
    Ok(Complex { re, im }.joined())
}

fn parts(z: Val) -> Vec<Masked> {
    let Complex { re, im } = Complex::of(z);
    unmasked([re, im])
}
