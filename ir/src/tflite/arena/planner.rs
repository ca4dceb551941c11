//! Gives buffers offsets, so that those which are alive at the same time do not overlap.

use std::cmp::Reverse;

use crate::contract::ALIGNMENT;

/// The first and the last tick at which a buffer is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub first: i32,
    pub last: i32,
}

impl Lifetime {
    /// Micro plans unused tensors too. They are all alive together, before anything runs.
    pub const NEVER: Self = Self {
        first: -1,
        last: -1,
    };

    pub fn has_begun(self) -> bool {
        self.first != Self::NEVER.first
    }

    /// Extends the lifetime to `now`, which is no earlier than its end.
    pub fn include(&mut self, now: i32) {
        if !self.has_begun() {
            self.first = now;
        }
        self.last = now;
    }

    pub fn hull(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }

    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub bytes: u64,
    pub lifetime: Lifetime,
    /// The offset that an offline plan gives it.
    pub fixed_offset: Option<u64>,
}

impl Buffer {
    pub fn new(bytes: u64, lifetime: Lifetime, fixed_offset: Option<u64>) -> Self {
        Self {
            bytes: bytes.next_multiple_of(ALIGNMENT as u64),
            lifetime,
            fixed_offset,
        }
    }
}

pub struct Placement {
    /// The offset of each buffer.
    pub offsets: Vec<u64>,
    /// Where the highest buffer ends.
    pub bytes: u64,
}

/// The plan of `memory_planner/greedy_memory_planner.cc`: fixed buffers first, and then the others
/// from the largest down. Of two equal ones, the later goes first.
pub fn greedy(buffers: &[Buffer]) -> Placement {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| {
        let buffer = &buffers[index];
        let is_free = buffer.fixed_offset.is_none();
        (is_free, Reverse(buffer.bytes), Reverse(index))
    });
    first_fit(buffers, &order)
}

struct Placed {
    start: u64,
    end: u64,
    lifetime: Lifetime,
}

/// Takes the buffers in this order, and puts each into the lowest gap that is large enough.
pub fn first_fit(buffers: &[Buffer], order: &[usize]) -> Placement {
    let mut placement = Placement {
        offsets: vec![0; buffers.len()],
        bytes: 0,
    };
    let mut by_start: Vec<Placed> = Vec::new();
    for &index in order {
        let buffer = &buffers[index];
        let start = buffer
            .fixed_offset
            .unwrap_or_else(|| lowest_gap(&by_start, buffer));
        let placed = Placed {
            start,
            end: start + buffer.bytes,
            lifetime: buffer.lifetime,
        };
        placement.offsets[index] = start;
        placement.bytes = placement.bytes.max(placed.end);
        let position = by_start.partition_point(|other| other.start <= start);
        by_start.insert(position, placed);
    }
    placement
}

fn lowest_gap(by_start: &[Placed], buffer: &Buffer) -> u64 {
    let mut start = 0;
    for other in by_start {
        if other.start >= start + buffer.bytes {
            break;
        }
        if other.lifetime.overlaps(buffer.lifetime) {
            start = start.max(other.end);
        }
    }
    start
}

/// The most bytes that are alive at once. No placement is smaller.
pub fn peak_bytes(buffers: &[Buffer]) -> u64 {
    // At one tick, the sort puts the buffers that end before those that begin.
    let mut changes = Vec::new();
    for buffer in buffers {
        changes.push((buffer.lifetime.first, buffer.bytes as i64));
        changes.push((buffer.lifetime.last + 1, -(buffer.bytes as i64)));
    }
    changes.sort_unstable();
    let mut alive = 0;
    let mut peak = 0;
    for (_, change) in changes {
        alive += change;
        peak = peak.max(alive);
    }
    peak as u64
}
