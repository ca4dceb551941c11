//! Buffers that pass from dead tensors to new ones, so that a warm session neither allocates nor clears them.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytemuck::Pod;
use tflc_ir::{DType, Tensor};

use crate::Result;

/// The allocator is as quick for anything smaller.
const SMALLEST_KEPT: usize = 4 << 10;
const MOST_KEPT: usize = 64;
const MOST_KEPT_BYTES: usize = 64 << 20;

/// A vector with the alignment of some element type.
enum Buffer {
    Align1(Vec<u8>),
    Align2(Vec<u16>),
    Align4(Vec<u32>),
    Align8(Vec<u64>),
}

macro_rules! with_words {
    ($buffer:expr, $words:ident => $body:expr) => {
        match $buffer {
            Buffer::Align1($words) => $body,
            Buffer::Align2($words) => $body,
            Buffer::Align4($words) => $body,
            Buffer::Align8($words) => $body,
        }
    };
}

impl Buffer {
    fn zeros(width: usize, len: usize) -> Self {
        match width {
            1 => Self::Align1(vec![0; len]),
            2 => Self::Align2(vec![0; len]),
            4 => Self::Align4(vec![0; len]),
            _ => Self::Align8(vec![0; len]),
        }
    }

    fn of(tensor: Tensor) -> Option<Self> {
        match tensor.dtype().size() {
            1 => tensor.into_vec().map(Self::Align1),
            2 => tensor.into_vec().map(Self::Align2),
            4 => tensor.into_vec().map(Self::Align4),
            _ => tensor.into_vec().map(Self::Align8),
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        with_words!(self, words => bytemuck::cast_slice_mut(words))
    }
}

/// A tensor that is being written. Its elements start out as whatever the buffer held before.
pub struct Draft {
    dtype: DType,
    shape: Vec<usize>,
    buffer: Buffer,
}

impl Draft {
    pub fn bytes(&mut self) -> &mut [u8] {
        self.buffer.bytes()
    }

    /// `T` must have the width of the element type.
    pub fn values<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.buffer.bytes())
    }

    pub fn finish(self) -> Result<Tensor> {
        Ok(with_words!(self.buffer, words => Tensor::from_raw(self.dtype, &self.shape, words))?)
    }
}

#[derive(Default)]
pub struct Memory {
    /// With the width and number of their elements, oldest first.
    free: RefCell<VecDeque<([usize; 2], Buffer)>>,
    /// Room for a kernel's padded or transformed input.
    pub floats: RefCell<Vec<f32>>,
    pub shorts: RefCell<Vec<i16>>,
}

impl Memory {
    pub fn draft(&self, dtype: DType, shape: &[usize]) -> Draft {
        let (width, len) = (dtype.size(), shape.iter().product());
        let mut free = self.free.borrow_mut();
        // The latest buffer is the likeliest to be cached still.
        let found = free.iter().rposition(|(size, _)| *size == [width, len]).and_then(|index| free.remove(index));
        let buffer = found.map_or_else(|| Buffer::zeros(width, len), |(_, buffer)| buffer);
        Draft { dtype, shape: shape.to_vec(), buffer }
    }

    /// Keeps the tensor's buffer, unless something else still refers to it.
    pub fn recycle(&self, tensor: Tensor) {
        if tensor.byte_len() < SMALLEST_KEPT {
            return;
        }
        let size = [tensor.dtype().size(), tensor.len()];
        let mut free = self.free.borrow_mut();
        free.extend(Buffer::of(tensor).map(|buffer| (size, buffer)));
        while free.len() > MOST_KEPT
            || free.iter().map(|([width, len], _)| width * len).sum::<usize>() > MOST_KEPT_BYTES
        {
            free.pop_front();
        }
    }
}
