//! Special functions that are computed by fitted polynomials.

use crate::builder::expr::Val;

/// The inverse of the error function, as in Giles (2010), "Approximating the erfinv function".
pub fn inverse_erf(x: Val) -> Val {
    const CENTRE: [f64; 9] = [
        2.81022636e-8,
        3.43273939e-7,
        -3.5233877e-6,
        -4.39150654e-6,
        2.1858087e-4,
        -1.25372503e-3,
        -4.17768164e-3,
        0.246640727,
        1.50140941,
    ];
    const TAIL: [f64; 9] = [
        -2.00214257e-4,
        1.00950558e-4,
        1.34934322e-3,
        -3.67342844e-3,
        5.73950773e-3,
        -7.6224613e-3,
        9.43887047e-3,
        1.00167406,
        2.83297682,
    ];
    let w = -((1.0 - x) * (x + 1.0)).max(f32::EPSILON / 2.0).log();
    let centre = polynomial(w.min(5.0) - 2.5, &CENTRE);
    let tail = polynomial(w.max(5.0).sqrt() - 3.0, &TAIL);
    let factor = centre.when(w.less(5.0), tail);
    let magnitude = x.abs();
    let beyond =
        x.cx.float(f32::INFINITY)
            .when(magnitude.equal(1.0), f32::NAN);
    x * factor.when(magnitude.less(1.0), beyond)
}

/// The modified Bessel function `I0`, by Abramowitz and Stegun's formulas 9.8.1 and 9.8.2.
pub fn bessel_i0(x: Val) -> Val {
    const BORDER: f64 = 3.75;
    const NEAR: [f64; 7] = [
        0.0045813, 0.0360768, 0.2659732, 1.2067492, 3.0899424, 3.5156229, 1.0,
    ];
    const FAR: [f64; 9] = [
        0.00392377,
        -0.01647633,
        0.02635537,
        -0.02057706,
        0.00916281,
        -0.00157565,
        0.00225319,
        0.01328592,
        0.39894228,
    ];
    let magnitude = x.abs();
    let near = polynomial((magnitude.min(BORDER) / BORDER).square(), &NEAR);
    let large = magnitude.max(BORDER);
    let far = polynomial(BORDER / large, &FAR) * large.rsqrt() * large.exp();
    near.when(magnitude.less(BORDER), far)
}

/// Horner's scheme. The highest power comes first.
fn polynomial<'a>(x: Val<'a>, coefficients: &[f64]) -> Val<'a> {
    let mut sum = x.scalar(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = x * sum + coefficient;
    }
    sum
}
