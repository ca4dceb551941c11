//! Delays broadcasts until an operator needs all of the elements.
//!
//! StableHLO's elementwise operators do not broadcast, so `x + bias` first repeats the bias over
//! the shape of `x`. TFLite's do. Keeping the small tensor spares that work, and shows the fusion
//! patterns the biases and scalars that they look for.

use tflc_ir::{Dim, Op, Shape};

use crate::builder::expr::Val;

/// A tensor that is `source`, repeated by NumPy's rules if there is a `broadcast`.
#[derive(Clone)]
pub struct Lazy<V> {
    pub source: V,
    pub broadcast: Option<Broadcast<V>>,
    /// The axis along which each element is its own index, if that is known.
    pub iota_axis: Option<usize>,
}

#[derive(Clone)]
pub struct Broadcast<V> {
    /// An int32 vector.
    pub sizes: V,
    /// What is known of those sizes now.
    shape: Shape,
}

pub type Operand<'a> = Lazy<Val<'a>>;

impl<V> From<V> for Lazy<V> {
    fn from(source: V) -> Self {
        Self {
            source,
            broadcast: None,
            iota_axis: None,
        }
    }
}

impl<V: Copy> Lazy<V> {
    /// Replaces the source, and then the sizes if there are any.
    pub fn map<W>(&self, mut map: impl FnMut(V) -> W) -> Lazy<W> {
        Lazy {
            source: map(self.source),
            broadcast: self.broadcast.as_ref().map(|broadcast| Broadcast {
                sizes: map(broadcast.sizes),
                shape: broadcast.shape.clone(),
            }),
            iota_axis: self.iota_axis,
        }
    }
}

impl<'a> Operand<'a> {
    /// `source`, repeated to the shape in the vector `sizes`.
    pub fn repeated(source: Val<'a>, sizes: Val<'a>) -> Self {
        let mut shape = Shape::UNRANKED;
        let source = source.cx.build(|builder| {
            let inferred = builder
                .graph
                .infer(&Op::BroadcastTo, &[source.id, sizes.id])?;
            if let Some([result]) = inferred.as_deref() {
                shape = result.ty.shape.clone();
            }
            Ok(source.id)
        });
        if source.shape().same_as(&shape) && source.constant().is_none() {
            return source.into();
        }
        Self {
            source: without_leading_ones(source),
            broadcast: Some(Broadcast { sizes, shape }),
            iota_axis: None,
        }
    }

    pub fn shape(&self) -> Shape {
        match &self.broadcast {
            Some(broadcast) => broadcast.shape.clone(),
            None => self.source.shape(),
        }
    }

    /// The tensor with all of its elements.
    pub fn full(&self) -> Val<'a> {
        let Some(broadcast) = &self.broadcast else {
            return self.source;
        };
        let count = broadcast.shape.elements();
        if count.is_some() && count == self.source.shape().elements() {
            return self.source.binary(Op::Reshape, broadcast.sizes);
        }
        self.source.binary(Op::BroadcastTo, broadcast.sizes)
    }

    /// The result of an elementwise operator, which computed `source` from the operands' sources.
    pub fn elementwise(source: Val<'a>, operands: &[Self]) -> Self {
        let mut broadcasts = operands.iter().filter_map(|x| x.broadcast.as_ref());
        let Some(broadcast) = broadcasts.next_back() else {
            return source.into();
        };
        let mut full_shapes = Vec::new();
        for operand in operands.iter().filter(|x| x.broadcast.is_none()) {
            full_shapes.push(operand.shape());
        }
        // Equal dynamic dimensions may have different symbols, so the shapes need not be the same.
        let shape = source.shape();
        let has_full_rank = shape.rank() == broadcast.shape.rank();
        if has_full_rank && full_shapes.iter().any(|full| is_as_large(&shape, full)) {
            return source.into();
        }
        Self::repeated(source, broadcast.sizes)
    }
}

/// Whether `shape` has the rank of `full`, and size 1 only where `full` has it too.
fn is_as_large(shape: &Shape, full: &Shape) -> bool {
    let Some((dims, full_dims)) = shape.dims().zip(full.dims()) else {
        return false;
    };
    let mut pairs = dims.iter().zip(full_dims);
    dims.len() == full_dims.len() && pairs.all(|(&dim, &full)| dim != Dim::Known(1) || dim == full)
}

/// Layers take a bias as a vector, and the patterns expect a scalar to have no axes.
fn without_leading_ones(source: Val) -> Val {
    let Some(tensor) = source.constant() else {
        return source;
    };
    let ones = tensor.shape().iter().take_while(|&&size| size == 1).count();
    source.binary(Op::Reshape, source.cx.sizes(&tensor.shape()[ones..]))
}
