//! Element-wise loops over two arrays that broadcast against each other.

use rayon::prelude::*;

use super::simd::vectorized;
use super::{Loop, merge_loops, strides, walk};

/// Results with more elements than this are weights being folded, and are worth several threads.
pub const PARALLEL_ELEMENTS: usize = 1 << 21;

/// The strides with which an array of `shape` is read as one of rank `rank`: 0 where it repeats.
pub fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<usize> {
    let own = strides(shape).into_iter().zip(shape).map(|(stride, &len)| if len == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len()).chain(own).collect()
}

/// The loops that pair the elements of two arrays.
pub struct Broadcast {
    outer: Vec<Loop<2>>,
    inner: Loop<2>,
}

type Line<'a, U> = &'a (dyn Fn([usize; 2], &mut [U]) + Sync);

impl Broadcast {
    pub fn new(left: &[usize], right: &[usize], result: &[usize]) -> Self {
        let (left, right) = (broadcast_strides(left, result.len()), broadcast_strides(right, result.len()));
        let loops = result.iter().enumerate().map(|(axis, &len)| Loop { len, steps: [left[axis], right[axis]] });
        let mut outer = merge_loops(loops);
        let inner = outer.pop().unwrap_or(Loop { len: 1, steps: [1, 1] });
        Self { outer, inner }
    }

    /// Writes `f(left, right)` to each element of `out`, in loops compiled for `f`.
    #[inline(always)]
    pub fn zip<T: Copy + Sync, U: Send>(&self, left: &[T], right: &[T], out: &mut [U], f: impl Fn(T, T) -> U + Sync) {
        self.lines(out, &|[a, b], out| {
            vectorized(
                #[inline(always)]
                || match self.inner.steps {
                    [0, _] => {
                        let left = left[a];
                        out.iter_mut().zip(&right[b..]).for_each(|(out, &right)| *out = f(left, right));
                    }
                    [_, 0] => {
                        let right = right[b];
                        out.iter_mut().zip(&left[a..]).for_each(|(out, &left)| *out = f(left, right));
                    }
                    _ => {
                        let pairs = left[a..].iter().zip(&right[b..]);
                        out.iter_mut().zip(pairs).for_each(|(out, (&left, &right))| *out = f(left, right));
                    }
                },
            );
        });
    }

    /// Calls `visit` with the positions of each pair, in the order of the result.
    pub fn pairs(&self, visit: &mut dyn FnMut(usize, usize)) {
        let Loop { len, steps } = self.inner;
        walk(&self.outer, &mut |[a, b]| (0..len).for_each(|i| visit(a + i * steps[0], b + i * steps[1])));
    }

    fn lines<U: Send>(&self, out: &mut [U], line: Line<U>) {
        let run = |loops: &[Loop<2>], [a, b]: [usize; 2], out: &mut [U]| {
            let mut lines = out.chunks_mut(self.inner.len.max(1));
            walk(loops, &mut |[i, j]| lines.next().map_or((), |out| line([a + i, b + j], out)));
        };
        match self.outer.first() {
            Some(&Loop { len, steps }) if out.len() > PARALLEL_ELEMENTS => {
                let slice = out.len() / len;
                let share = (PARALLEL_ELEMENTS / 8).div_ceil(slice);
                out.par_chunks_mut(share * slice).enumerate().for_each(|(index, out)| {
                    let mut loops = self.outer.clone();
                    loops[0].len = out.len() / slice;
                    run(&loops, steps.map(|step| index * share * step), out);
                });
            }
            _ => run(&self.outer, [0, 0], out),
        }
    }
}
