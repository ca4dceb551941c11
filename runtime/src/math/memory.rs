//! Aligned blocks of memory, and a pool that lends them out.
//!
//! A session keeps the blocks of dead tensors and reuses them, so after its first run it neither
//! allocates nor clears large buffers.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};

use bytemuck::Pod;
use memmap2::MmapMut;

use super::simd::CACHE_LINE;

const HUGE_PAGE: usize = 2 << 20;
/// For smaller blocks, the allocator is as fast as the pool.
const MIN_POOLED_BYTES: usize = 4 << 10;
const MAX_IDLE_BLOCKS: usize = 64;
const MAX_IDLE_BYTES: usize = 64 << 20;

/// Bytes that begin at the start of a cache line, so that no vector straddles two lines.
#[derive(Default)]
pub struct Block {
    backing: Backing,
    start: usize,
    len: usize,
}

enum Backing {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Default for Backing {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Block {
    pub fn zeros(len: usize) -> Self {
        if len >= HUGE_PAGE
            && let Ok(pages) = MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE))
        {
            // Faulting in small pages takes longer than packing weights into them. The kernel may
            // decline the advice, which does no harm.
            #[cfg(target_os = "linux")]
            let _ = pages.advise_range(memmap2::Advice::HugePage, 0, len / HUGE_PAGE * HUGE_PAGE);
            return Self {
                backing: Backing::Pages(pages),
                start: 0,
                len,
            };
        }
        let bytes = vec![0; len + CACHE_LINE];
        Self {
            start: bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE,
            backing: Backing::Heap(bytes),
            len,
        }
    }

    pub fn values<T: Pod>(&self) -> &[T] {
        let bytes: &[u8] = match &self.backing {
            Backing::Heap(bytes) => bytes,
            Backing::Pages(pages) => pages,
        };
        bytemuck::cast_slice(&bytes[self.start..][..self.len])
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = match &mut self.backing {
            Backing::Heap(bytes) => bytes,
            Backing::Pages(pages) => pages,
        };
        bytemuck::cast_slice_mut(&mut bytes[self.start..][..self.len])
    }
}

/// The blocks that are not lent out, oldest first.
type IdleBlocks = Mutex<Vec<Block>>;

/// The pool. Its clones are the same pool.
#[derive(Clone, Default)]
pub struct Memory(Arc<IdleBlocks>);

impl Memory {
    /// Lends room for `len` elements. Their values are whatever the block held before.
    pub fn lend<T: Pod>(&self, len: usize) -> Loan<T> {
        let bytes = len * size_of::<T>();
        if bytes < MIN_POOLED_BYTES {
            return Loan {
                block: Block::zeros(bytes),
                len,
                lender: Weak::new(),
                element: Default::default(),
            };
        }
        let block = self
            .take_idle(bytes)
            .unwrap_or_else(|| Block::zeros(bytes.next_multiple_of(CACHE_LINE)));
        Loan {
            block,
            len,
            lender: Arc::downgrade(&self.0),
            element: Default::default(),
        }
    }

    /// The latest block is the likeliest to be in the cache still. A much larger block than needed
    /// is not used, because the caller may keep its result for long.
    fn take_idle(&self, bytes: usize) -> Option<Block> {
        let mut idle = self.0.lock().ok()?;
        let index = idle
            .iter()
            .rposition(|block| (bytes..=2 * bytes).contains(&block.len))?;
        Some(idle.remove(index))
    }
}

/// Elements in a block that goes back to its lender when they are dropped.
pub struct Loan<T> {
    block: Block,
    len: usize,
    lender: Weak<IdleBlocks>,
    element: std::marker::PhantomData<T>,
}

impl<T: Pod> Deref for Loan<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.block.values()[..self.len]
    }
}

impl<T: Pod> DerefMut for Loan<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.block.values_mut()[..self.len]
    }
}

impl AsRef<[u8]> for Loan<u8> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        let Some(lender) = self.lender.upgrade() else {
            return;
        };
        let Ok(mut idle) = lender.lock() else { return };
        idle.push(std::mem::take(&mut self.block));
        while is_over_budget(&idle) {
            idle.remove(0);
        }
    }
}

/// The latest block does not count, or a large image would be faulted in again for every layer.
fn is_over_budget(idle: &[Block]) -> bool {
    let older_bytes: usize = idle.iter().rev().skip(1).map(|block| block.len).sum();
    idle.len() > MAX_IDLE_BLOCKS || older_bytes > MAX_IDLE_BYTES
}
