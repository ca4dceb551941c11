//! What the kernel of one operator takes from the arena.

use std::collections::BTreeSet;

use super::build::{MicroBuild, MicroKernels, Record};
use super::stored::{Operator, StoredModel, StoredTensor};
use super::{cmsis_nn, reference_kernels};

#[derive(Default)]
pub struct Needs<'m> {
    /// The struct that the operator's options are parsed into.
    pub options: Option<Options>,
    /// The size of the struct that the kernel's `Init` allocates.
    pub op_data: Option<u64>,
    /// The sizes of the buffers that `Prepare` allocates for good.
    pub persistent: Vec<u64>,
    /// The sizes of the buffers that the kernel has only while it runs.
    pub scratch: Vec<u64>,
    /// Each time that `Prepare` looks at a tensor, it takes a temporary `TfLiteTensor`. Their
    /// memory comes back only when it returns.
    pub opened: Vec<&'m StoredTensor>,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub bytes: u64,
    pub alignment: u64,
}

/// An operator in a build of Micro.
#[derive(Clone, Copy)]
pub struct Kernel<'m> {
    pub model: &'m StoredModel<'m>,
    pub operator: &'m Operator<'m>,
    pub build: MicroBuild,
}

impl<'m> Kernel<'m> {
    pub fn input(self, position: usize) -> &'m StoredTensor {
        match self.operator.input(position) {
            Some(id) => &self.model.tensors[id],
            None => StoredTensor::ABSENT,
        }
    }

    pub fn output(self) -> &'m StoredTensor {
        match self.operator.outputs.first() {
            Some(&id) => &self.model.tensors[id],
            None => StoredTensor::ABSENT,
        }
    }

    /// The inputs at these positions, without those that are left out.
    pub fn inputs(self, positions: impl IntoIterator<Item = usize>) -> Vec<&'m StoredTensor> {
        let ids = positions
            .into_iter()
            .filter_map(|position| self.operator.input(position));
        ids.map(|id| &self.model.tensors[id]).collect()
    }

    pub fn all_inputs(self) -> Vec<&'m StoredTensor> {
        self.inputs(0..self.operator.inputs.len())
    }

    pub fn size_of(self, record: Record) -> u64 {
        self.build.size_of(record)
    }

    /// `None` if Micro has no kernel for the operator.
    fn needs(self) -> Option<Needs<'m>> {
        let mut needs = reference_kernels::needs(self)?;
        if self.build.kernels != MicroKernels::Reference {
            cmsis_nn::adjust(self, &mut needs);
        }
        Some(needs)
    }
}

/// The needs of each of the model's operators. An unknown kernel is taken to need nothing.
pub fn needs_of<'m>(model: &'m StoredModel<'m>, build: MicroBuild) -> Vec<Needs<'m>> {
    let needs = kernels(model, build).map(Kernel::needs);
    needs.map(Option::unwrap_or_default).collect()
}

pub fn unknown_operators(model: &StoredModel) -> Vec<String> {
    let mut names = BTreeSet::new();
    for kernel in kernels(model, MicroBuild::default()) {
        if kernel.needs().is_none() {
            names.insert(kernel.operator.name.clone());
        }
    }
    names.into_iter().collect()
}

fn kernels<'m>(model: &'m StoredModel<'m>, build: MicroBuild) -> impl Iterator<Item = Kernel<'m>> {
    model.operators.iter().map(move |operator| Kernel {
        model,
        operator,
        build,
    })
}

/// The size of a buffer as a product. Micro counts sizes in an `int`, so a larger one is as
/// impossible as the cap, which keeps all sums of sizes from overflowing.
pub fn product(factors: &[u64]) -> u64 {
    let exact = factors.iter().copied().fold(1, u64::saturating_mul);
    exact.min(u32::MAX.into())
}
