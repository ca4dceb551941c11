//! Follows `micro_allocator.cc` through its allocations, and finds the most that it needs at once.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use tflc_schema::tflite::BuiltinOperator as Builtin;

use super::build::{EVAL_TENSOR, MicroBuild, Record, int_array_bytes};
use super::kernels::{self, Needs};
use super::stored::{Operator, StoredModel, StoredTensor, TensorId, VariableName};
use super::{lifetimes, planner};
use crate::Result;

const ALIGNMENT: u64 = crate::contract::ALIGNMENT as u64;

/// The buffer allocator, the memory planner, and `MicroAllocator` itself.
const ALLOCATOR_OBJECTS: [Record; 3] = [
    Record::with_pointers(36, 104),
    Record::with_pointers(44, 72),
    Record::with_pointers(36, 272),
];
const RESOURCE_VARIABLES: Record = Record::with_pointers(12, 16);
const RESOURCE_VARIABLE: Record = Record::with_pointers(20, 40);
const BUILTIN_DATA_ALLOCATOR: Record = Record::with_pointers(8, 16);
const SUBGRAPH_ALLOCATIONS: Record = Record::with_pointers(8, 24);
const NODE_AND_REGISTRATION: Record = Record::with_pointers(32, 64);
const TFLITE_TENSOR: Record = Record::with_pointers(40, 64);
const AFFINE_QUANTIZATION: Record = Record::with_pointers(12, 24);
const SCRATCH_BUFFER_REQUEST: Record = Record::with_pointers(12, 16);
const ALLOCATION_INFO: Record = Record::with_pointers(24, 32);
/// What the greedy planner keeps for each buffer while it plans.
const PLANNER_BYTES_PER_BUFFER: u64 = 40;
/// The list of scratch buffers always has room for this many more.
const MAX_SCRATCH_BUFFERS_PER_OP: u64 = 12;

/// The size of an arena, and the three parts that add up to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Allocation {
    /// The least size, for an arena that is aligned to 16 bytes.
    pub bytes: u64,
    /// The activations and the kernels' scratch buffers.
    pub planned_bytes: u64,
    /// The records of tensors and operators, the kernels' persistent buffers, and variables.
    pub persistent_bytes: u64,
    /// What `AllocateTensors` needs beyond those two, and `arena_used_bytes` does not show.
    pub startup_bytes: u64,
}

pub fn allocate(model: &StoredModel, build: MicroBuild) -> Result<Allocation> {
    let needs = kernels::needs_of(model, build);
    let buffers = lifetimes::buffers(model, &needs)?.all;
    let planned_bytes = planner::greedy(&buffers).bytes;

    let mut arena = Arena {
        model,
        build,
        tail: 0,
        scratch_buffers: 0,
        peak: 0,
    };
    arena.create_records();
    arena.init_kernels(&needs);
    arena.prepare_kernels(&needs);
    arena.plan(buffers.len());
    arena.create_ports();

    let persistent_bytes = arena.tail.next_multiple_of(ALIGNMENT);
    let bytes_in_use = planned_bytes + persistent_bytes;
    let bytes = bytes_in_use.max(arena.peak.next_multiple_of(ALIGNMENT));
    Ok(Allocation {
        bytes,
        planned_bytes,
        persistent_bytes,
        startup_bytes: bytes - bytes_in_use,
    })
}

struct Arena<'m> {
    model: &'m StoredModel<'m>,
    build: MicroBuild,
    /// The persistent bytes so far, which grow down from the arena's end.
    tail: u64,
    scratch_buffers: u64,
    /// The most that temporary data and the tail have taken together.
    peak: u64,
}

impl Arena<'_> {
    fn create_records(&mut self) {
        let model = self.model;
        for object in ALLOCATOR_OBJECTS {
            self.records(object, 1);
        }
        let variables = model.variable_count() as u64;
        if variables > 0 {
            self.buffer(self.build.size_of(RESOURCE_VARIABLES));
            self.buffer(self.build.size_of(RESOURCE_VARIABLE) * variables);
        }
        self.records(BUILTIN_DATA_ALLOCATOR, 1);
        self.records(SUBGRAPH_ALLOCATIONS, model.subgraphs.len());
        self.records(EVAL_TENSOR, model.tensors.len());
        self.records(NODE_AND_REGISTRATION, model.operators.len());
    }

    fn init_kernels(&mut self, needs: &[Needs]) {
        for options in needs.iter().filter_map(|needs| needs.options) {
            self.persist(options.bytes, options.alignment);
        }
        for bytes in needs.iter().filter_map(|needs| needs.op_data) {
            self.buffer(bytes);
        }
    }

    fn prepare_kernels(&mut self, needs: &[Needs]) {
        let model = self.model;
        let mut variables = ResourceVariables::default();
        for (operator, needs) in model.operators.iter().zip(needs) {
            if let Some(value) = variables.first_assignment(operator) {
                self.buffer(model.tensors[value].bytes());
            }
            for &bytes in &needs.persistent {
                self.buffer(bytes);
            }
            // Micro lets the tail grow over temporary tensors that are still in use. An arena that
            // small may pass for large enough, but it is not.
            let mut temporary = self.scratch_list_bytes();
            for tensor in &needs.opened {
                temporary += self.full_tensor_bytes(tensor);
            }
            self.peak = self.peak.max(temporary + self.tail);
            self.scratch_buffers += needs.scratch.len() as u64;
        }
    }

    fn plan(&mut self, buffers: usize) {
        let model = self.model;
        let pointer = self.build.pointer_bytes();
        self.persist(pointer * self.scratch_buffers, pointer);
        for tensor in &model.tensors {
            if tensor.is_variable && tensor.offset.is_none() {
                self.buffer(tensor.bytes());
            }
        }

        let infos = model.tensors.len() as u64 + self.scratch_buffers;
        let mut temporary = self.scratch_list_bytes();
        temporary += pointer * model.subgraphs.len() as u64;
        temporary += self.build.size_of(ALLOCATION_INFO) * infos;
        temporary = temporary.next_multiple_of(ALIGNMENT);
        temporary += PLANNER_BYTES_PER_BUFFER * buffers as u64;
        let tail = self.tail.next_multiple_of(ALIGNMENT);
        self.peak = self.peak.max(temporary + tail);
    }

    /// The application reaches the main graph's inputs and outputs through full tensors.
    fn create_ports(&mut self) {
        let model = self.model;
        let pointer = self.build.pointer_bytes();
        let main = &model.subgraphs[0];
        for ports in [&main.inputs, &main.outputs] {
            self.buffer(pointer * ports.len() as u64);
            for &port in ports {
                self.persist(self.full_tensor_bytes(&model.tensors[port]), pointer);
            }
        }
    }

    /// A `TfLiteTensor`, with its quantization parameters and a copy of its zero points.
    fn full_tensor_bytes(&self, tensor: &StoredTensor) -> u64 {
        let mut bytes = self.build.size_of(TFLITE_TENSOR);
        if tensor.scales > 0 {
            bytes += self.build.size_of(AFFINE_QUANTIZATION) + int_array_bytes(tensor.scales);
        }
        bytes.next_multiple_of(self.build.pointer_bytes())
    }

    fn scratch_list_bytes(&self) -> u64 {
        let requests = self.scratch_buffers + MAX_SCRATCH_BUFFERS_PER_OP;
        self.build.size_of(SCRATCH_BUFFER_REQUEST) * requests
    }

    fn records(&mut self, record: Record, count: usize) {
        let bytes = self.build.size_of(record) * count as u64;
        self.persist(bytes, self.build.pointer_bytes());
    }

    fn buffer(&mut self, bytes: u64) {
        self.persist(bytes, ALIGNMENT);
    }

    fn persist(&mut self, bytes: u64, alignment: u64) {
        self.tail = (self.tail + bytes).next_multiple_of(alignment);
    }
}

/// A resource variable gets its buffer when the first ASSIGN_VARIABLE to it is prepared.
#[derive(Default)]
struct ResourceVariables<'m> {
    handles: HashMap<TensorId, VariableName<'m>>,
    allocated: HashSet<VariableName<'m>>,
}

impl<'m> ResourceVariables<'m> {
    /// Takes the operators in order, and returns the assigned value if it needs a new buffer.
    fn first_assignment(&mut self, operator: &Operator<'m>) -> Option<TensorId> {
        if let Some(name) = operator.variable_name() {
            self.handles.insert(*operator.outputs.first()?, name);
        }
        if operator.builtin != Builtin::ASSIGN_VARIABLE {
            return None;
        }
        let name = *self.handles.get(&operator.input(0)?)?;
        let is_first = self.allocated.insert(name);
        operator.input(1).filter(|_| is_first)
    }
}
