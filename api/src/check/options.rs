//! The budgets of a check.

use std::path::PathBuf;

#[cfg(feature = "clap")]
use crate::options::parse;
use crate::options::{options, validate_min_sqnr};
use crate::{Error, MicroKernels, PointerBits, Result, RuntimeVersion, Target, arena};

options! {
    /// What a model has to meet, besides being valid.
    #[command(next_help_heading = "Budgets")]
    pub struct CheckOptions {
        /// The lowest signal-to-quantization-noise ratio (SQNR) in the worst part of each
        /// real-valued output (default: 8, if there is no other budget for accuracy)
        ///
        /// `none` accepts any error. In Rust that is `f64::NEG_INFINITY`.
        #[arg(long, value_name = "DB|none", value_parser = tflc_quant::parse_min_sqnr)]
        #[arg(allow_negative_numbers = true)]
        pub min_sqnr: Option<f64>,
        /// The lowest fraction, from 0 to 1, of rows with the same top class, and of integer
        /// outputs that are equal
        #[arg(long, value_name = "SHARE", value_parser = parse::fraction)]
        pub min_agreement: Option<f64>,
        /// The most percentage points of top-1 accuracy that the model may lose against the
        /// reference. It needs --labels, or data with a subfolder for each class
        #[arg(long, value_name = "POINTS", value_parser = parse::points)]
        pub max_accuracy_drop: Option<f64>,
        /// The model's classes in their order, one on each line, which the subfolders of the data
        /// are matched with
        #[arg(long, value_name = "FILE")]
        pub class_names: Option<PathBuf>,
        /// The largest error in any element of a real-valued output
        #[arg(long, value_name = "ERROR")]
        pub max_abs_error: Option<f64>,
        /// The largest file, as in 50000, 100kB or 2MiB
        #[arg(long, value_name = "BYTES", value_parser = parse::size)]
        pub max_size: Option<u64>,
        /// The largest arena: with `--target micro` all of it, and otherwise the peak of the
        /// activations
        #[arg(long, value_name = "BYTES", value_parser = parse::size)]
        pub max_arena: Option<u64>,
        /// With `--target micro`: the width of a pointer on the machine whose arena is computed
        /// (default: 32)
        #[arg(long, value_name = "BITS")]
        #[arg(value_parser = parse::one_of::<PointerBits>(&PointerBits::NAMES))]
        pub pointer_bits: Option<PointerBits>,
        /// With `--target micro`: the kernels whose arena `--max-arena` limits (default: reference)
        #[arg(long, value_name = "KERNELS")]
        #[arg(value_parser = parse::one_of::<MicroKernels>(&MicroKernels::NAMES))]
        pub micro_kernels: Option<MicroKernels>,
        /// Fail if any operator computes in float
        #[arg(long)]
        pub integer_only: bool,
        /// The runtime that has to run the model (default: litert)
        #[arg(long, value_parser = parse::one_of::<Target>(&Target::NAMES))]
        pub target: Option<Target>,
        /// The oldest release that has to run it, such as 2.5
        #[arg(long, value_name = "VERSION")]
        pub runtime_version: Option<RuntimeVersion>,
        /// Run the model in this LiteRT shared library, such as libLiteRt.so, and report its
        /// latency (default: tflc's interpreter)
        #[arg(long, value_name = "FILE")]
        pub runtime_library: Option<PathBuf>,
    }
}

impl CheckOptions {
    pub(super) fn has_accuracy_budget(&self) -> bool {
        self.min_sqnr.is_some()
            || self.min_agreement.is_some()
            || self.max_abs_error.is_some()
            || self.max_accuracy_drop.is_some()
    }

    /// Refuses a budget that would let every model pass, or that has nothing to measure.
    pub(super) fn validate(&self, has_comparison: bool) -> Result<()> {
        validate_min_sqnr(self.min_sqnr)?;
        let target = self.target.unwrap_or_default();
        arena::validate_flag("--pointer-bits", self.pointer_bits.is_some(), target)?;
        arena::validate_flag("--micro-kernels", self.micro_kernels.is_some(), target)?;
        if let Some(agreement) = self.min_agreement
            && !(0.0..=1.0).contains(&agreement)
        {
            return Err(Error::usage("--min-agreement must lie between 0 and 1")
                .help("write 98 percent as 0.98 or 98%"));
        }
        if let Some(error) = self.max_abs_error
            && !(0.0..f64::INFINITY).contains(&error)
        {
            return Err(Error::usage(
                "--max-abs-error must be a finite number, and not negative",
            ));
        }
        if let Some(points) = self.max_accuracy_drop
            && !(0.0..100.0).contains(&points)
        {
            return Err(Error::usage(
                "--max-accuracy-drop is in percentage points, from 0 to below 100",
            ));
        }
        if self.has_accuracy_budget() && !has_comparison {
            let cause = "a budget for accuracy needs outputs to compare";
            return Err(Error::usage(cause).help("give --data, and --reference or --expected"));
        }
        Ok(())
    }
}
