//! How much arithmetic a node does. A dynamic dimension counts as 1 throughout.

use super::{Graph, Node};
use crate::op::{Lstm, Scales};
use crate::{Op, ValueId};

impl Graph {
    /// The multiply-adds of a convolution, matrix product or LSTM, and 0 for other nodes.
    pub fn multiply_adds(&self, node: &Node) -> u64 {
        let Some(&result) = node.outputs.first() else {
            return 0;
        };
        if let Scales::Weighted { data, weights, .. } = node.op.facts().scales {
            // Every weight is used once for each pixel or row of the result. In a transposed
            // convolution, it is used once for each pixel of the input.
            let is_transposed = matches!(node.op, Op::TransposeConv(_) | Op::Conv3dTranspose(_));
            let positions = if is_transposed {
                operand(node, data)
            } else {
                result
            };
            let weight_count = self.known_elements(operand(node, weights));
            return self.row_count(positions).saturating_mul(weight_count);
        }
        match node.op {
            Op::BatchMatMul { adj_x, .. } => {
                let depth = self.size_from_end(operand(node, 0), usize::from(adj_x));
                self.known_elements(result).saturating_mul(depth)
            }
            Op::Lstm(_) => self
                .row_count(result)
                .saturating_mul(self.lstm_weight_count(node)),
            _ => 0,
        }
    }

    /// The number of a value's elements, with each dynamic dimension counted as 1.
    pub fn known_elements(&self, value: ValueId) -> u64 {
        self.sizes_or_ones(value).fold(1, u64::saturating_mul)
    }

    /// The room that a value takes in an arena, with each dynamic dimension counted as 1.
    pub fn arena_bytes(&self, value: ValueId) -> u64 {
        let bytes = self.known_elements(value) * self.dtype(value).size() as u64;
        bytes.next_multiple_of(crate::contract::ALIGNMENT as u64)
    }

    fn lstm_weight_count(&self, node: &Node) -> u64 {
        let mut count: u64 = 0;
        for index in Lstm::GATE_WEIGHTS
            .into_iter()
            .chain([Lstm::PROJECTION_WEIGHTS])
        {
            if let Some(matrix) = node.input(index) {
                count = count.saturating_add(self.known_elements(matrix));
            }
        }
        count
    }

    /// The product of all dimensions but the last.
    fn row_count(&self, value: ValueId) -> u64 {
        self.known_elements(value) / self.size_from_end(value, 0)
    }

    /// The size of the axis that has `skipped` axes after it, and at least 1.
    fn size_from_end(&self, value: ValueId, skipped: usize) -> u64 {
        let size = self.sizes_or_ones(value).nth_back(skipped);
        size.unwrap_or(1).max(1)
    }

    fn sizes_or_ones(&self, value: ValueId) -> impl DoubleEndedIterator<Item = u64> {
        let dims = self.shape(value).dims().unwrap_or_default();
        dims.iter().map(|dim| dim.known().unwrap_or(1) as u64)
    }
}

fn operand(node: &Node, index: usize) -> ValueId {
    node.input(index).unwrap_or(ValueId::ABSENT)
}
