//! Reads the arguments of a call as tensors. Python's numbers and lists become constants.

use tflc_ir::{DType, Shape, Tensor, ValueId};

use super::{Call, Masked, Site};
use crate::builder::expr::Val;
use crate::frontend::literal;
use crate::keras::json::{self, Json};
use crate::keras::model::{operand_index, operand_indices};
use crate::refusal::Refusal;

impl Site<'_> {
    /// The tensors anywhere under `key`, with the masks that they carry.
    pub fn operands_in(&self, key: &str) -> Vec<Masked> {
        let mut found = Vec::new();
        for index in operand_indices(self.json(key)) {
            found.extend(self.operands.get(index));
        }
        found
    }

    /// The mask of the input at `position`. An argument `mask` wins over the one that it carries.
    pub fn mask_at(&self, position: usize) -> Option<ValueId> {
        let given = match self.json("mask") {
            Json::Array(masks) => masks.get(position).unwrap_or(&Json::Null),
            mask if position == 0 => mask,
            _ => &Json::Null,
        };
        match operand_index(given) {
            Some(index) => Some(self.operands.get(index)?.tensor),
            None => self.operands_in("x").get(position)?.mask,
        }
    }

    pub fn mask(&self) -> Option<ValueId> {
        self.mask_at(0)
    }
}

impl<'a> Call<'a> {
    /// The first argument. Keras 2 records a layer's only input as a list of one.
    pub fn input(self) -> Val<'a> {
        match self.json("x") {
            Json::Array(items) if items.len() == 1 && operand_index(&items[0]).is_some() => {
                self.tensor_of(&items[0])
            }
            _ => self.tensor("x"),
        }
    }

    /// The first argument as floats, as a layer with weights casts it.
    pub fn floats(self) -> Val<'a> {
        self.input().to_f32()
    }

    pub fn boolean_mask(self, position: usize) -> Option<Val<'a>> {
        let mask = self.cx.value(self.mask_at(position)?);
        Some(mask.cast(DType::Bool))
    }

    pub fn optional_tensor(self, key: &str) -> Option<Val<'a>> {
        let json = self.json(key);
        (!json.is_null()).then(|| self.tensor_of(json))
    }

    pub fn tensor(self, key: &str) -> Val<'a> {
        self.optional_tensor(key)
            .unwrap_or_else(|| self.invalid(format!("its argument `{key}` is missing")))
    }

    /// An argument that is a list of tensors, in their common type.
    pub fn tensors(self, key: &str) -> Vec<Val<'a>> {
        let items = match self.values(key)[..] {
            [Json::Array(items)] => items.iter().collect(),
            ref separate => separate.to_vec(),
        };
        self.in_common_type(&items)
    }

    /// Two arguments in their common type.
    pub fn pair(self, first: &str, second: &str) -> [Val<'a>; 2] {
        let both = self.in_common_type(&[self.json(first), self.json(second)]);
        [both[0], both[1]]
    }

    /// An integer constant takes the type of the tensors that it meets.
    fn in_common_type(self, items: &[&Json]) -> Vec<Val<'a>> {
        let values: Vec<Val> = items.iter().map(|item| self.tensor_of(item)).collect();
        let mut deciding = Vec::new();
        for (item, value) in items.iter().zip(&values) {
            if operand_index(item).is_some() || value.dtype().is_float() {
                deciding.push(value.dtype());
            }
        }
        if deciding.iter().all(|&dtype| dtype == DType::Bool) {
            return promote(&values);
        }
        let dtype = widest(deciding);
        values.into_iter().map(|value| value.cast(dtype)).collect()
    }

    pub fn tensor_of(self, json: &Json) -> Val<'a> {
        if let Some(index) = operand_index(json) {
            return match self.operands.get(index) {
                Some(operand) => self.cx.value(operand.tensor),
                None => self.invalid("it reads a tensor that does not exist".into()),
            };
        }
        if let Json::Array(items) = json
            && !operand_indices(json).is_empty()
        {
            let parts = self.in_common_type(&Vec::from_iter(items));
            return self.cx.stack(&parts, 0);
        }
        match constant(json) {
            Ok(tensor) => self.cx.constant(tensor),
            Err(cause) => self.invalid(cause),
        }
    }

    fn invalid(self, cause: String) -> Val<'a> {
        self.cx.fail(Refusal::Invalid(cause));
        self.cx.absent()
    }
}

/// Casts values to the widest of their types. Any float is wider than any integer.
pub fn promote<'a>(values: &[Val<'a>]) -> Vec<Val<'a>> {
    let dtype = widest(values.iter().map(|value| value.dtype()));
    values.iter().map(|value| value.cast(dtype)).collect()
}

fn widest(dtypes: impl IntoIterator<Item = DType>) -> DType {
    let dtypes = dtypes.into_iter();
    let widest = dtypes.max_by_key(|dtype| (dtype.is_float(), dtype.is_integer(), dtype.size()));
    widest.unwrap_or(DType::F32)
}

/// Nested lists are float32 if any element is a float, and otherwise int32 if that holds them.
fn constant(json: &Json) -> Result<Tensor, String> {
    let (shape, elements) = literal::flatten(json)?;
    let mut dtypes = Vec::new();
    for element in &elements {
        dtypes.push(match element.as_i64() {
            Some(number) if i32::try_from(number).is_err() => DType::I64,
            _ if json::number(element).is_some() && !element.is_i64() => DType::F32,
            _ => literal::natural_dtype(element),
        });
    }
    let dtype = if elements.is_empty() {
        DType::I32
    } else {
        widest(dtypes)
    };
    if dtype != DType::F32 {
        return literal::to_tensor(json, dtype, &Shape::UNRANKED);
    }
    let mut numbers = Vec::new();
    for element in elements {
        numbers.push(json::number(element).ok_or("one of its arguments is no tensor")? as f32);
    }
    Tensor::from_vec(&shape, numbers).map_err(|error| error.to_string())
}
