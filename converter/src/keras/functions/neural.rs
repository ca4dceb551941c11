//! Activations, normalizations and products.

use tflc_ir::op::{Reduce, Unary};
use tflc_ir::{Op, ensure};

use super::elementwise::in_requested_type;
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::activation::{leaky_relu, softmax};
use crate::builder::ops::einsum::{AxisPair, DotSpec, dot_general, einsum};
use crate::builder::ops::matmul::{MatMulSpec, matmul};
use crate::builder::ops::normalization::bias_add;
use crate::keras::call::Call;
use crate::keras::json::Json;
use crate::keras::layers::activation::{self, along};
use crate::keras::layers::features::one_hot;
use crate::keras::layers::normalization::{
    EPSILON, L2_EPSILON, Moments, l2_normalize, normalize_by,
};
use crate::keras::lowering::{Lowering, one};
use crate::keras::model::snake_case;

pub const TABLE: &[Lowering] = &[
    one(
        "ops.Relu ops.Relu6 ops.Selu ops.Sigmoid ops.Softplus ops.Softsign ops.Silu ops.Mish \
         ops.LogSigmoid ops.HardSigmoid ops.HardSilu ops.HardTanh ops.TanhShrink ops.SparsePlus \
         ops.SparseSigmoid tf.relu tf.relu6 tf.selu tf.sigmoid tf.softplus tf.softsign \
         tf.log_sigmoid tf.Relu tf.Relu6 tf.Selu tf.Sigmoid tf.Softplus tf.Softsign",
        |call| {
            let name = snake_case(call.layer.class.trim_start_matches("tf."));
            activation::named(&name, call.input(), call.release)
        },
    ),
    one("tf.silu tf.swish", |call| {
        let x = call.floats();
        Ok(x * (x * call.get("beta", 1.0f32)).sigmoid())
    }),
    one("ops.LeakyRelu tf.leaky_relu tf.LeakyRelu", |call| {
        Ok(leaky_relu(call.floats(), call.get("negative_slope", 0.2)))
    })
    .takes("x negative_slope|alpha"),
    one("ops.Elu tf.elu tf.Elu", |call| {
        Ok(activation::elu(call.floats(), call.get("alpha", 1.0)))
    }),
    one("ops.Celu", |call| {
        let alpha = call.get("alpha", 1.0f32);
        Ok(activation::elu(call.floats() / alpha, 1.0) * alpha)
    }),
    one("ops.Gelu", |call| Ok(gelu(call, true))),
    one("tf.gelu", |call| Ok(gelu(call, false))),
    one("ops.Glu", |call| {
        activation::glu(call.floats(), call.get("axis", -1))
    }),
    one("ops.HardShrink", |call| {
        Ok(activation::hard_shrink(
            call.floats(),
            call.get("threshold", 0.5),
        ))
    }),
    one("ops.SoftShrink", |call| {
        Ok(activation::soft_shrink(
            call.floats(),
            call.get("threshold", 0.5),
        ))
    }),
    one("ops.Squareplus", |call| {
        Ok(activation::squareplus(call.floats(), call.get("b", 4.0)))
    }),
    one("ops.Threshold", |call| {
        let x = call.floats();
        let is_kept = x.greater(call.required::<f32>("threshold")?);
        Ok(x.when(is_kept, call.required::<f32>("default_value")?))
    }),
    one("ops.Softmax tf.softmax tf.Softmax", |call| {
        along_axis(call, |x| Ok(softmax(x)))
    })
    .takes("x axis|dim"),
    one("ops.LogSoftmax tf.log_softmax tf.LogSoftmax", |call| {
        along_axis(call, |x| Ok(x.unary(Op::LogSoftmax)))
    }),
    one("ops.Sparsemax", |call| {
        along_axis(call, activation::sparsemax)
    }),
    one("tf.l2_normalize", |call| {
        let x = call.floats();
        Ok(l2_normalize(
            x,
            &call.axes_or_all(x)?,
            call.get("epsilon", L2_EPSILON),
        ))
    })
    .takes("x axis|dim"),
    one("ops.Normalize", |call| {
        if call.get("order", 2) != 2 {
            return Err(call.unsupported_value("order"));
        }
        let x = call.floats();
        Ok(l2_normalize(
            x,
            &call.axes_or_all(x)?,
            call.get("epsilon", EPSILON).powi(2),
        ))
    }),
    one("tf.bias_add tf.BiasAdd", |call| {
        bias_add(call.floats(), call.tensor("bias").to_f32(), call.layout())
    })
    .takes("x bias"),
    one(
        "ops.Matmul tf.matmul tf.MatMul tf.BatchMatMul tf.BatchMatMulV2",
        matrix_product,
    )
    .takes("x y|b adjoint_a|adj_x adjoint_b|adj_y")
    .ignores("a_is_sparse b_is_sparse grad_a grad_b grad_x grad_y"),
    one("ops.Einsum", |call| {
        einsum(call.required("subscripts")?, &call.tensors("xs"))
    })
    .takes("*xs"),
    one("tf.Einsum", |call| {
        einsum(call.required("equation")?, &call.tensors("x"))
    }),
    one("ops.Tensordot tf.tensordot", tensordot).takes("x y|b"),
    one("ops.Dot", |call| {
        let [a, b] = call.pair("x", "y");
        contract(a, b, &[-1], &[if b.rank()? > 1 { -2 } else { -1 }])
    })
    .takes("x y"),
    one("ops.OneHot tf.one_hot tf.OneHot", encode_one_hot)
        .takes("x depth|num_classes on_value off_value"),
    one("ops.MultiHot", |call| {
        let hot = encode_one_hot(call)?;
        Ok(hot.reduce(Reduce::Max, &[usize::from(call.input().rank()? > 1)]))
    })
    .takes("x depth|num_classes"),
    one("ops.BatchNorm", |call| {
        let x = call.floats();
        let statistics = Moments {
            mean: call.tensor("mean").to_f32(),
            variance: call.tensor("variance").to_f32(),
        };
        let [gamma, beta] = ["scale", "offset"].map(|key| call.optional_tensor(key));
        normalize_by(statistics, call, x, gamma, beta)
    })
    .takes("x mean variance offset scale"),
];

fn gelu(call: Call, is_approximate_by_default: bool) -> Val {
    if call.get("approximate", is_approximate_by_default) {
        return call.floats().unary(Unary::GeluTanh);
    }
    call.floats().unary(Unary::Gelu)
}

/// Keras's `axis=None` means all axes, and TensorFlow's the last one.
fn along_axis<'a>(call: Call<'a>, function: fn(Val<'a>) -> Result<Val<'a>>) -> Result<Val<'a>> {
    let x = call.floats();
    let axes = match call.layer.config.get("axis") {
        Some(Json::Null) => call.axes_or_all(x)?,
        _ => call.axes(x, &[-1])?,
    };
    along(x, &axes, function)
}

fn matrix_product(call: Call) -> Result<Val> {
    let [a, b] = call.pair("x", "y");
    if b.rank()? == 1 {
        return contract(a, b, &[-1], &[0]);
    }
    let spec = MatMulSpec {
        transpose_a: call.get("transpose_a", false) | call.get("adjoint_a", false),
        transpose_b: call.get("transpose_b", false) | call.get("adjoint_b", false),
    };
    matmul(a, b, spec)
}

/// `axes` lists the contracted axes of each operand, or counts the last of `a` and first of `b`.
fn tensordot(call: Call) -> Result<Val> {
    let [a, b] = call.pair("x", "y");
    if call.json("axes").is_array() {
        let axes: Vec<Vec<i64>> = call.required("axes")?;
        ensure!(axes.len() == 2, "its axes are no pair");
        return contract(a, b, &axes[0], &axes[1]);
    }
    let count = call.get("axes", 2usize).min(a.rank()? + 1) as i64;
    contract(a, b, &Vec::from_iter(-count..0), &Vec::from_iter(0..count))
}

fn contract<'a>(a: Val<'a>, b: Val<'a>, left: &[i64], right: &[i64]) -> Result<Val<'a>> {
    ensure!(
        left.len() == right.len(),
        "it contracts unequal numbers of axes"
    );
    let mut spec = DotSpec::default();
    for (&left, &right) in left.iter().zip(right) {
        spec.contracting.push(AxisPair { left, right });
    }
    dot_general(a, b, &spec)
}

fn encode_one_hot(call: Call) -> Result<Val> {
    call.forbid("sparse")?;
    let depth = call.tensor("depth").to_i32();
    let hot = one_hot(call.input(), depth, call.get("axis", -1));
    let on = call.optional_tensor("on_value");
    let off = call.optional_tensor("off_value");
    let Some(dtype) = on.or(off).map(Val::dtype) else {
        return Ok(in_requested_type(call, hot));
    };
    let on = on.unwrap_or(call.cx.int(1)).cast(dtype);
    let off = off.unwrap_or(call.cx.int(0)).cast(dtype);
    Ok(in_requested_type(call, on.when(hot.greater(0.0), off)))
}
