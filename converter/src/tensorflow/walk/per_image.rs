//! Translates `CombinedNonMaxSuppression` for a dynamic batch, as a loop over the images.
//!
//! LiteRT's kernel takes one image and one class. With a static batch, the lowering repeats it for
//! each image instead.

use tflc_ir::ValueId;

use super::{FrontEnd, Result, Site, Walker};
use crate::builder::control::{RowLoop, map_rows};
use crate::tensorflow::ops;

/// The boxes and the scores come first, and the settings follow.
const BATCHED_OPERANDS: usize = 2;

impl Walker<'_> {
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
