//! Arithmetic, elementary functions, comparisons and casts.

use std::f64::consts::{LN_2, LN_10, PI};

use tflc_ir::DType;
use tflc_ir::op::{Binary, Unary};

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::arithmetic::{self, round, zero_where_zero};
use crate::builder::ops::search::bucketize;
use crate::builder::ops::{elementary, logic};
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, binary, one, unary};

pub const TABLE: &[Lowering] = &[
    binary("ops.Add tf.add tf.Add tf.AddV2", |x, y| x + y),
    binary("ops.Subtract tf.subtract tf.Sub", |x, y| x - y),
    binary("ops.Multiply tf.multiply tf.Mul tf.scalar_mul", |x, y| {
        x * y
    })
    .takes("x y|x"),
    binary(
        "ops.Divide ops.TrueDivide tf.divide tf.truediv tf.realdiv tf.RealDiv",
        |x, y| x.to_f32() / y.to_f32(),
    ),
    binary("ops.DivideNoNan tf.divide_no_nan tf.DivNoNan", |x, y| {
        zero_where_zero(y, x / y)
    }),
    binary(
        "ops.FloorDivide tf.floordiv tf.floor_div tf.FloorDiv",
        arithmetic::floor_div,
    ),
    binary("ops.Mod tf.floormod tf.mod tf.FloorMod", |x, y| {
        x.floor_mod(y)
    }),
    binary("ops.Power tf.pow tf.Pow", arithmetic::pow),
    binary("ops.Maximum tf.maximum tf.Maximum", |x, y| x.max(y)),
    binary("ops.Minimum tf.minimum tf.Minimum", |x, y| x.min(y)),
    binary("tf.squared_difference tf.SquaredDifference", |x, y| {
        x.binary(Binary::SquaredDifference, y)
    }),
    binary("ops.Arctan2 tf.atan2 tf.Atan2", elementary::atan2).takes("x y|x"),
    binary("ops.Fmod", arithmetic::truncate_mod),
    binary("ops.Heaviside", |x, y| {
        x.greater(0).to_f32().when(x.not_equal(0), y.to_f32())
    }),
    binary("ops.BitwiseAnd", arithmetic::bitwise_and),
    binary("ops.BitwiseOr", arithmetic::bitwise_or),
    binary("ops.BitwiseXor", |x, y| x.binary(Binary::BitwiseXor, y)),
    binary("ops.RightShift ops.BitwiseRightShift", |x, y| {
        x.binary(Binary::RightShift, y)
    }),
    unary("ops.BitwiseNot ops.BitwiseInvert", arithmetic::bitwise_not),
    unary("ops.Cbrt", |x| {
        x.abs().binary(Binary::Pow, 1.0 / 3.0) * x.sign()
    }),
    one("ops.Isclose", is_close).takes("x y rtol atol"),
    one("ops.SaturateCast tf.dtypes.saturate_cast", |call| {
        let x = call.input();
        let dtype: DType = call.required("dtype")?;
        match dtype.integer_range() {
            Some((low, high)) if dtype.size() < 4 => Ok(x.to_f32().clamp(low, high).cast(dtype)),
            Some(_) => Err(call.unsupported_value("dtype")),
            None => Ok(x.cast(dtype)),
        }
    }),
    one("ops.Digitize", |call| {
        bucketize(call.floats(), call.required("bins")?)
    })
    .takes("x bins"),
    binary("ops.Hypot", |x, y| (x.square() + y.square()).sqrt()),
    binary("ops.Logaddexp", |x, y| {
        x.max(y) + elementary::log1p((-(x - y).abs()).exp())
    }),
    one("tf.add_n tf.AddN", |call| {
        let terms = call.tensors("x").into_iter();
        Ok(terms
            .reduce(|sum, term| sum + term)
            .unwrap_or(call.cx.absent()))
    }),
    unary(
        "ops.Copy ops.StopGradient tf.identity tf.Identity tf.stop_gradient tf.StopGradient",
        |x| x,
    ),
    unary("ops.Negative tf.negative tf.Neg", |x| -x),
    unary("ops.Abs ops.Absolute ops.Fabs tf.abs tf.Abs", |x| x.abs()),
    unary("ops.Sign tf.sign tf.Sign", |x| x.sign()),
    unary("ops.Square tf.square tf.Square", arithmetic::square),
    unary("ops.Sqrt tf.sqrt tf.Sqrt", |x| x.to_f32().sqrt()),
    unary("ops.Rsqrt tf.rsqrt tf.Rsqrt", |x| x.to_f32().rsqrt()),
    unary("ops.Reciprocal tf.reciprocal tf.Reciprocal", |x| {
        1.0 / x.to_f32()
    }),
    unary("ops.Exp tf.exp tf.Exp", |x| x.to_f32().exp()),
    unary("ops.Exp2", |x| (x.to_f32() * LN_2).exp()),
    unary("ops.Expm1 tf.expm1 tf.Expm1", elementary::expm1),
    unary("ops.Log tf.log tf.Log", |x| x.to_f32().log()),
    unary("ops.Log2", |x| x.to_f32().log() / LN_2),
    unary("ops.Log10", |x| x.to_f32().log() / LN_10),
    unary("ops.Log1p tf.log1p tf.Log1p", elementary::log1p),
    unary("ops.Sin tf.sin tf.Sin", |x| x.to_f32().sin()),
    unary("ops.Cos tf.cos tf.Cos", |x| x.to_f32().cos()),
    unary("ops.Tan tf.tan tf.Tan", elementary::tan),
    unary("ops.Arcsin tf.asin tf.Asin", elementary::asin),
    unary("ops.Arccos tf.acos tf.Acos", elementary::acos),
    unary("ops.Arctan tf.atan tf.Atan", elementary::atan),
    unary("ops.Sinh tf.sinh tf.Sinh", elementary::sinh),
    unary("ops.Cosh tf.cosh tf.Cosh", elementary::cosh),
    unary("ops.Tanh tf.tanh tf.Tanh", |x| x.to_f32().tanh()),
    unary("ops.Arcsinh tf.asinh tf.Asinh", elementary::asinh),
    unary("ops.Arccosh tf.acosh tf.Acosh", elementary::acosh),
    unary("ops.Arctanh tf.atanh tf.Atanh", elementary::atanh),
    unary("ops.Erf tf.erf tf.Erf", |x| x.unary(Unary::Erf)),
    unary("ops.Erfc tf.erfc tf.Erfc", |x| x.unary(Unary::Erfc)),
    unary("ops.Lgamma tf.lgamma tf.Lgamma", elementary::log_gamma),
    unary("ops.Deg2rad", |x| x.to_f32() * (PI / 180.0)),
    unary("ops.Rad2deg", |x| x.to_f32() * (180.0 / PI)),
    unary("ops.Floor tf.floor tf.Floor", |x| x.to_f32().floor()),
    unary("ops.Ceil tf.ceil tf.Ceil", |x| x.to_f32().ceil()),
    unary("ops.Trunc", |x| round(x.abs(), Unary::Floor) * x.sign()),
    one("ops.Round tf.round tf.rint tf.Round", |call| {
        Ok(match call.get("decimals", 0) {
            0 => round(call.input(), Unary::Round),
            decimals => (call.floats() * 10f64.powi(decimals)).round() / 10f64.powi(decimals),
        })
    }),
    one("ops.Clip tf.clip_by_value tf.ClipByValue", |call| {
        let [x, low] = call.pair("x", "x_min");
        Ok(x.clamp(low, call.tensor("x_max").cast(x.dtype())))
    })
    .takes("x x_min|clip_value_min x_max|clip_value_max"),
    one("ops.NanToNum", nan_to_num),
    binary("ops.Equal tf.equal tf.eq tf.Equal", |x, y| x.equal(y))
        .takes("x y|other")
        .ignores("incompatible_shape_error"),
    binary("ops.NotEqual tf.not_equal tf.ne tf.NotEqual", |x, y| {
        x.not_equal(y)
    })
    .takes("x y|other")
    .ignores("incompatible_shape_error"),
    binary("ops.Less tf.less tf.Less", |x, y| x.less(y)),
    binary("ops.LessEqual tf.less_equal tf.LessEqual", |x, y| {
        x.less_equal(y)
    }),
    binary("ops.Greater tf.greater tf.Greater", |x, y| x.greater(y)),
    binary(
        "ops.GreaterEqual tf.greater_equal tf.GreaterEqual",
        |x, y| x.greater_equal(y),
    ),
    binary("ops.LogicalAnd tf.logical_and tf.LogicalAnd", |x, y| {
        truth(x) & truth(y)
    }),
    binary("ops.LogicalOr tf.logical_or tf.LogicalOr", |x, y| {
        truth(x) | truth(y)
    }),
    binary("ops.LogicalXor tf.logical_xor", |x, y| {
        truth(x).not_equal(truth(y))
    }),
    unary("ops.LogicalNot tf.logical_not tf.LogicalNot", |x| {
        truth(x).unary(Unary::LogicalNot)
    }),
    unary("ops.Isnan tf.is_nan tf.IsNan", logic::is_nan),
    unary("ops.Isinf tf.is_inf tf.IsInf", logic::is_infinite),
    unary("ops.Isfinite tf.is_finite tf.IsFinite", logic::is_finite),
    one("ops.Where tf.where tf.SelectV2", |call| {
        let [then, otherwise] = call.pair("x1", "x2");
        Ok(logic::select(
            truth(call.tensor("condition")),
            then,
            otherwise,
        ))
    })
    .takes("condition x1|x x2|y"),
    one(
        "ops.Cast ops.ConvertToTensor ops.Array tf.cast tf.convert_to_tensor tf.Cast",
        |call| {
            call.forbid("sparse")?;
            call.forbid("ragged")?;
            Ok(in_requested_type(call, call.input()))
        },
    )
    .takes("x dtype|DstT"),
    one(
        "ops.ZerosLike ops.EmptyLike tf.zeros_like tf.ZerosLike",
        |call| Ok(filled(call, call.cx.int(0))),
    )
    .ignores("optimize"),
    one("ops.OnesLike tf.ones_like tf.OnesLike", |call| {
        Ok(filled(call, call.cx.int(1)))
    })
    .ignores("optimize"),
    one("ops.FullLike", |call| {
        Ok(filled(call, call.tensor("fill_value")))
    })
    .takes("x fill_value"),
];

pub fn is_close(call: Call) -> Result<Val> {
    call.forbid("equal_nan")?;
    let [x, y] = call.pair("x", "y").map(Val::to_f32);
    let tolerance = y.abs() * call.get("rtol", 1e-5f32) + call.get("atol", 1e-8f32);
    Ok((x - y).abs().less_equal(tolerance) | x.equal(y))
}

pub fn truth(x: Val) -> Val {
    x.cast(DType::Bool)
}

/// Casts to the argument `dtype`, if there is one.
pub fn in_requested_type<'a>(call: Call<'a>, x: Val<'a>) -> Val<'a> {
    x.cast(call.get("dtype", x.dtype()))
}

fn filled<'a>(call: Call<'a>, element: Val<'a>) -> Val<'a> {
    let x = call.input();
    element.cast(call.get("dtype", x.dtype())).fill_like(x)
}

fn nan_to_num(call: Call) -> Result<Val> {
    let x = call.floats();
    let largest = logic::largest_finite(x);
    let y = x.when(x.less_equal(largest), call.get("posinf", f32::MAX));
    let y = y.when(x.greater_equal(-largest), call.get("neginf", f32::MIN));
    Ok(y.when(x.equal(x), call.get("nan", 0.0f32)))
}
