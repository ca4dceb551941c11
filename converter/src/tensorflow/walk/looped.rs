//! Translates the stateless operators that become a WHILE, which a plain lowering cannot build.

use tflc_ir::ValueId;
use tflc_ir::limits::{MAX_DIM, MAX_UNROLLED_STEPS};

use super::{Failure, FrontEnd, Result, Site, Value, Walker};
use crate::builder::beam_search::{BeamSpec, beam_search};
use crate::builder::control::{RowLoop, map_rows};
use crate::tensorflow::ops;

/// The boxes and the scores of a combined NMS come first, and its settings follow.
const BATCHED_OPERANDS: usize = 2;

impl Walker<'_> {
    pub(super) fn translate_beam_search(&mut self, site: &Site) -> Result<Vec<Value>> {
        let scores = self.tensor_operand(site, 0)?;
        let lengths = self.tensor_operand(site, 1)?;
        let width = site.int("beam_width").unwrap_or(0);
        let path_count = site.int("top_paths").unwrap_or(0);
        if width > MAX_DIM as i64
            || !(1..=width.min(MAX_UNROLLED_STEPS as i64)).contains(&path_count)
        {
            let cause = format!("it asks for {path_count} paths from a beam of {width}");
            return Err(Failure::invalid(cause));
        }
        let spec = BeamSpec {
            width: width as usize,
            path_count: path_count as usize,
            merge_repeats: site.attribute("merge_repeated").is_none()
                || site.flag("merge_repeated"),
        };
        let results = beam_search(self, scores, lengths, spec)?;
        Ok(results.into_iter().map(Value::Tensor).collect())
    }

    /// LiteRT's NMS takes one image. With a static batch, the lowering repeats it for each.
    pub(super) fn needs_loop_over_images(&mut self, site: &Site, operands: &[ValueId]) -> bool {
        if site.op() != "CombinedNonMaxSuppression" || operands.len() < BATCHED_OPERANDS {
            return false;
        }
        let builder = self.builder();
        let mut batched = operands[..BATCHED_OPERANDS].iter();
        batched.any(|&operand| builder.shape(operand).size(0).is_none())
    }

    pub(super) fn lower_per_image(
        &mut self,
        site: &Site,
        operands: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let blanks = ops::NO_DETECTIONS.apply(self.builder(), site.node, operands)?;
        let (batched, shared) = operands.split_at(BATCHED_OPERANDS);
        let rows = RowLoop {
            batched,
            shared,
            blanks: &blanks,
        };
        map_rows(self, &rows, &|walker: &mut Self, image| {
            walker.lower_as(site.op(), site, image)
        })
    }
}
