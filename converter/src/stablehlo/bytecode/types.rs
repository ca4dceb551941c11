//! Decodes VHLO's types. Their codes are in `VhloBytecode.cpp` of StableHLO.

use std::sync::Arc;

use tflc_ir::{DType, Dim, Shape};

use super::cursor::Cursor;
use super::tables::{Dialect, Entry, Tables};
use super::{Result, damaged};
use crate::frontend::ImportError;
use crate::stablehlo::types::{Element, Quantization, TensorType, Type};

const COMPLEX: u64 = 1;
const RANKED_TENSOR: u64 = 20;
const RANKED_TENSOR_WITH_BOUNDS: u64 = 21;
const TOKEN: u64 = 22;
const QUANTIZED: u64 = 24;
const UNRANKED_TENSOR: u64 = 25;
const QUANTIZED_PER_AXIS: u64 = 30;

/// The element types that have no parameters.
fn simple_element(code: u64) -> Option<Element> {
    Some(match code {
        0 => Element::Native(DType::Bool),
        2 => Element::Bfloat16,
        3 => Element::Float16,
        4 => Element::Native(DType::F32),
        5 => Element::Float64,
        6 | 7 | 27..=29 | 35..=40 => Element::Unsupported("floats of eight bits or fewer"),
        11 => Element::Native(DType::I8),
        12 => Element::Native(DType::I16),
        13 => Element::Native(DType::I32),
        9 | 14 => Element::Native(DType::I64),
        16 => Element::Native(DType::U8),
        17 => Element::Native(DType::U16),
        18 => Element::Native(DType::U32),
        19 => Element::Native(DType::U64),
        10 | 15 => Element::SmallInt {
            bits: 4,
            signed: code == 10,
        },
        31 | 32 => Element::SmallInt {
            bits: 2,
            signed: code == 31,
        },
        _ => return None,
    })
}

impl Tables<'_> {
    pub(super) fn decode_type(&mut self, entry: Entry) -> Result<Type> {
        if entry.dialect != Dialect::Vhlo {
            return Ok(Type::Other);
        }
        let mut cursor = entry.content;
        Ok(match cursor.unsigned()? {
            TOKEN => Type::Token,
            COMPLEX => Type::Element(match self.element(&mut cursor)? {
                Element::Float64 => Element::Complex128,
                _ => Element::Native(DType::Complex64),
            }),
            RANKED_TENSOR => self.decode_ranked_tensor(cursor)?,
            RANKED_TENSOR_WITH_BOUNDS => {
                // The upper bounds of dynamic dimensions change no result.
                cursor.index()?;
                self.decode_ranked_tensor(cursor)?
            }
            UNRANKED_TENSOR => Type::Tensor(TensorType {
                element: self.element(&mut cursor)?,
                shape: Shape::UNRANKED,
            }),
            code @ (QUANTIZED | QUANTIZED_PER_AXIS) => {
                let quantization = self.decode_quantization(cursor, code == QUANTIZED_PER_AXIS)?;
                Type::Element(Element::Quantized(Arc::new(quantization)))
            }
            code => simple_element(code).map_or(Type::Other, Type::Element),
        })
    }

    fn element(&mut self, cursor: &mut Cursor) -> Result<Element> {
        Ok(match &*self.ty(cursor.index()?)? {
            Type::Element(element) => element.clone(),
            _ => Element::Unsupported("an unknown element type"),
        })
    }

    fn decode_ranked_tensor(&mut self, mut cursor: Cursor) -> Result<Type> {
        // A negative size is a dynamic dimension.
        let sizes = cursor.list(Cursor::signed)?.into_iter();
        let shape: Shape = sizes
            .map(|size| usize::try_from(size).map_or(Dim::DYNAMIC, Dim::Known))
            .collect();
        if let Err(error) = shape.check_limits() {
            return Err(ImportError::invalid(error.to_string()));
        }
        let element = self.element(&mut cursor)?;
        Ok(Type::Tensor(TensorType { element, shape }))
    }

    fn decode_quantization(&mut self, mut cursor: Cursor, per_axis: bool) -> Result<Quantization> {
        // The flags say whether the storage is signed, as its range does. The type that is
        // expressed is a float of some precision.
        cursor.unsigned()?;
        let storage = self.element(&mut cursor)?;
        cursor.index()?;

        let quantization = if per_axis {
            Quantization {
                storage,
                axis: Some(cursor.index()?),
                min: cursor.signed()?,
                max: cursor.signed()?,
                scales: cursor.list(Cursor::double)?,
                zero_points: cursor.list(Cursor::signed)?,
            }
        } else {
            Quantization {
                storage,
                axis: None,
                scales: vec![cursor.double()?],
                zero_points: vec![cursor.signed()?],
                min: cursor.signed()?,
                max: cursor.signed()?,
            }
        };
        if !is_valid(&quantization) {
            return Err(damaged("a quantized type has impossible parameters"));
        }
        Ok(quantization)
    }
}

fn is_valid(quantization: &Quantization) -> bool {
    let Quantization {
        scales,
        zero_points,
        min,
        max,
        ..
    } = quantization;
    let stores_integers = quantization.storage.dtype().is_ok_and(DType::is_integer);
    let limits = i64::from(i32::MIN)..=i64::from(u32::MAX);
    stores_integers
        && min < max
        && limits.contains(min)
        && limits.contains(max)
        && !scales.is_empty()
        && scales.len() == zero_points.len()
        && scales
            .iter()
            .all(|&scale| scale > 0.0 && (scale as f32).is_normal())
        && zero_points.iter().all(|point| (min..=max).contains(&point))
}
