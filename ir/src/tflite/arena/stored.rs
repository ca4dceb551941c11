//! A file's subgraphs as TFLite Micro sees them, with every index checked.

use std::collections::BTreeSet;

use flatbuffers::Vector;
use tflc_schema::tflite::{self as fb, BuiltinOperator as Builtin, TensorType};

use super::OFFLINE_PLAN;
use crate::limits::MAX_ELEMENTS;
use crate::tflite::NO_TENSOR;
use crate::tflite::codes::dtype_of;
use crate::tflite::read::File;
use crate::{DType, Error, Result, ensure};

/// An offline plan starts with a version, a number of subgraphs and a number of tensors.
const PLAN_HEADER_WORDS: usize = 3;

pub struct StoredModel<'a> {
    /// The tensors of all subgraphs, one subgraph after another. A [`TensorId`] is an index here.
    pub tensors: Vec<StoredTensor>,
    /// The operators of all subgraphs, in the same way.
    pub operators: Vec<Operator<'a>>,
    pub subgraphs: Vec<Subgraph>,
    pub has_offline_plan: bool,
}

pub type TensorId = usize;

pub struct StoredTensor {
    pub element_type: TensorType,
    pub shape: Vec<u64>,
    pub is_constant: bool,
    pub is_variable: bool,
    /// The number of scales, which is 0 unless the tensor is quantized.
    pub scales: usize,
    /// Where the file's offline plan puts the tensor.
    pub offset: Option<u64>,
}

pub struct Subgraph {
    pub operators: std::ops::Range<usize>,
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
}

pub struct Operator<'a> {
    pub builtin: Builtin,
    pub name: String,
    pub table: fb::Operator<'a>,
    pub inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<TensorId>,
}

/// The container and the shared name of a resource variable.
pub type VariableName<'a> = [&'a str; 2];

impl<'a> StoredModel<'a> {
    pub fn read(file: &File<'a>) -> Result<Self> {
        let mut model = Self {
            tensors: Vec::new(),
            operators: Vec::new(),
            subgraphs: Vec::new(),
            has_offline_plan: false,
        };
        for subgraph in file.model.subgraphs().unwrap_or_default() {
            model.read_subgraph(file, subgraph)?;
        }
        ensure!(!model.subgraphs.is_empty(), "it has no subgraph");
        for entry in file.model.metadata().unwrap_or_default() {
            if entry.name() == Some(OFFLINE_PLAN) {
                model.read_offline_plan(&file.buffer(entry.buffer())?)?;
            }
        }
        Ok(model)
    }

    fn read_subgraph(&mut self, file: &File<'a>, subgraph: fb::SubGraph<'a>) -> Result<()> {
        let first_tensor = self.tensors.len();
        for tensor in subgraph.tensors().unwrap_or_default() {
            self.tensors.push(StoredTensor::read(file, tensor)?);
        }
        let first_operator = self.operators.len();
        for table in subgraph.operators().unwrap_or_default() {
            let opcode = file.opcode(table)?;
            self.operators.push(Operator {
                builtin: opcode.builtin,
                name: opcode.name(),
                table,
                inputs: self.optional_ids(table.inputs(), first_tensor)?,
                outputs: self.ids(table.outputs(), first_tensor)?,
            });
        }
        self.subgraphs.push(Subgraph {
            operators: first_operator..self.operators.len(),
            inputs: self.ids(subgraph.inputs(), first_tensor)?,
            outputs: self.ids(subgraph.outputs(), first_tensor)?,
        });
        Ok(())
    }

    /// The indices count from `first`, which is where the subgraph's tensors start.
    fn optional_ids(
        &self,
        indices: Option<Vector<i32>>,
        first: TensorId,
    ) -> Result<Vec<Option<TensorId>>> {
        let count = self.tensors.len() - first;
        let mut ids = Vec::new();
        for index in indices.unwrap_or_default() {
            if index == NO_TENSOR {
                ids.push(None);
            } else {
                ensure!((index as usize) < count, "tensor {index} is missing");
                ids.push(Some(first + index as usize));
            }
        }
        Ok(ids)
    }

    fn ids(&self, indices: Option<Vector<i32>>, first: TensorId) -> Result<Vec<TensorId>> {
        let ids = self.optional_ids(indices, first)?;
        Ok(ids.into_iter().flatten().collect())
    }

    fn read_offline_plan(&mut self, plan: &[u8]) -> Result<()> {
        let (words, _) = plan.as_chunks::<4>();
        let count = self.tensors.len();
        ensure!(
            words.len() >= PLAN_HEADER_WORDS + count
                && u32::from_le_bytes(words[PLAN_HEADER_WORDS - 1]) as usize == count,
            "its offline memory plan does not have one offset for each of its {count} tensors; \
             if a tool such as Vela has rewritten it, convert with --no-offline-plan first"
        );
        for (tensor, &word) in self.tensors.iter_mut().zip(&words[PLAN_HEADER_WORDS..]) {
            tensor.offset = u64::try_from(i32::from_le_bytes(word)).ok();
        }
        self.has_offline_plan = true;
        Ok(())
    }

    /// The metadata entry for these offsets, one for each tensor. Micro places the others itself.
    pub fn encode_offline_plan(&self, offsets: &[Option<u64>]) -> Option<Vec<u8>> {
        let header: [i32; PLAN_HEADER_WORDS] =
            [1, self.subgraphs.len() as i32, offsets.len() as i32];
        let mut words = header.to_vec();
        for &offset in offsets {
            words.push(offset.map_or(Ok(-1), i32::try_from).ok()?);
        }
        Some(words.into_iter().flat_map(i32::to_le_bytes).collect())
    }

    pub fn variable_count(&self) -> usize {
        let names = self.operators.iter().filter_map(Operator::variable_name);
        names.collect::<BTreeSet<_>>().len()
    }
}

impl StoredTensor {
    /// It stands in for an operand that a malformed operator lacks.
    pub const ABSENT: &'static Self = &Self {
        element_type: TensorType::FLOAT32,
        shape: Vec::new(),
        is_constant: true,
        is_variable: false,
        scales: 0,
        offset: None,
    };

    fn read(file: &File, table: fb::Tensor) -> Result<Self> {
        let mut shape = Vec::new();
        // The bound leaves out axes of size 0, so that it holds for any product of axes.
        let mut bound = 1;
        for size in table.shape().unwrap_or_default() {
            ensure!(size >= 0, "a tensor has an axis of size {size}");
            shape.push(size as u64);
            bound *= size.max(1) as u64;
            if bound > MAX_ELEMENTS as u64 {
                return Err(Error::limit("the size of a tensor", MAX_ELEMENTS));
            }
        }
        let scales = table.quantization().and_then(|parameters| {
            parameters
                .zero_point()
                .filter(|points| !points.is_empty())?;
            parameters.scale()
        });
        Ok(Self {
            element_type: table.type_(),
            shape,
            is_constant: !file.buffer(table.buffer())?.is_empty(),
            is_variable: table.is_variable(),
            scales: scales.map_or(0, |scales| scales.len()),
            offset: None,
        })
    }

    /// The size of an axis, or 1 if the tensor lacks it.
    pub fn size(&self, axis: usize) -> u64 {
        self.shape.get(axis).copied().unwrap_or(1)
    }

    pub fn last_size(&self) -> u64 {
        self.shape.last().copied().unwrap_or(1)
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> u64 {
        let element_bytes = match self.element_type {
            TensorType::RESOURCE => size_of::<i32>(),
            other => dtype_of(other).map_or(1, DType::size),
        };
        self.elements() * element_bytes as u64
    }

    pub fn is(&self, element_type: TensorType) -> bool {
        self.element_type == element_type
    }

    /// Whether this is one of the two types of quantized activations.
    pub fn is_int8_or_int16(&self) -> bool {
        self.is(TensorType::INT8) || self.is(TensorType::INT16)
    }
}

impl<'a> Operator<'a> {
    pub fn input(&self, position: usize) -> Option<TensorId> {
        *self.inputs.get(position)?
    }

    /// The variable of a VAR_HANDLE.
    pub fn variable_name(&self) -> Option<VariableName<'a>> {
        let options = self.table.builtin_options_as_var_handle_options()?;
        Some([options.container(), options.shared_name()].map(Option::unwrap_or_default))
    }

    /// The subgraphs that the operator runs, in the order in which Micro plans them.
    pub fn callees(&self) -> Vec<i32> {
        if let Some(options) = self.table.builtin_options_as_if_options() {
            vec![options.then_subgraph_index(), options.else_subgraph_index()]
        } else if let Some(options) = self.table.builtin_options_as_while_options() {
            vec![options.cond_subgraph_index(), options.body_subgraph_index()]
        } else if let Some(options) = self.table.builtin_options_as_call_once_options() {
            vec![options.init_subgraph_index()]
        } else {
            Vec::new()
        }
    }
}
