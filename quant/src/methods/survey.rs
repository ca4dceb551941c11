//! One pass over the samples that gathers all that the methods and the self-check need from the
//! float model: the statistics of both splits, patches of the layers' inputs, and outputs.
//!
//! Running the float model is most of a conversion's time, so it is done once where that is enough.

use std::sync::Arc;

use tflc_ir::{Module, Tensor};
use tflc_runtime::{Kernels, Program, Samples, Session};

use super::candidate::SplitStatistics;
use super::recorded::recorder::{Recorder, Reservoir};
use super::recorded::single_pass::{LayerPatches, Requests};
use crate::statistics::{CALIBRATING, Detail, Observer, Table};
use crate::validate::Subset;
use crate::{Progress, QuantError, Result, graph_of_sample, report};

pub struct Survey<'a> {
    pub module: &'a Module,
    /// The samples that the methods learn from, and those that only add to the ranges.
    pub calibration: &'a Subset<'a>,
    pub held_out: &'a Subset<'a>,
    /// What to measure of the sample with this index among all.
    pub detail: &'a (dyn Fn(usize) -> Detail + Sync),
    /// The layers whose input patches are to be recorded.
    pub patches: Requests,
    /// The samples of those two sets whose outputs are kept.
    pub measured: Option<&'a Subset<'a>>,
}

pub struct Findings {
    pub statistics: SplitStatistics,
    /// The outputs for each of the measured samples.
    pub outputs: Vec<Vec<Tensor>>,
}

/// What one sample has shown.
struct Seen {
    table: Table,
    reservoirs: Vec<Reservoir>,
    outputs: Option<Vec<Tensor>>,
}

impl Survey<'_> {
    pub fn run(&self, progress: &Progress) -> Result<Findings> {
        let samples = self.calibration.union(self.held_out);
        if samples.is_empty() {
            return Err(QuantError::NoSamples);
        }
        report(progress, CALIBRATING, 0, samples.len())?;
        let observer = Observer::new(self.module);
        let recorder = Recorder::new(self.module, self.calibration, self.patches.all());
        let mut calibration = Table::new(self.module);
        let mut held_out = Table::new(self.module);
        let mut recording = recorder.recording();
        let mut outputs = Vec::new();
        Program::new(self.module, Kernels::Litert)?.map_samples(
            &samples,
            |session: &mut Session, position, inputs| {
                self.observe(session, &observer, &recorder, &samples, position, inputs)
            },
            |position, seen: Seen| {
                if self.calibration.contains(samples.index(position)) {
                    calibration.merge(seen.table);
                    recording.add(seen.reservoirs);
                } else {
                    held_out.merge(seen.table);
                }
                outputs.extend(seen.outputs);
                report(progress, CALIBRATING, position + 1, samples.len())
            },
        )?;

        let mut statistics = SplitStatistics::new(
            calibration.into_statistics(self.calibration.len()),
            held_out.into_statistics(self.held_out.len()),
        );
        let patches = LayerPatches::new(&self.patches, recording.finish()?, self.calibration.len());
        statistics.patches = patches.map(Arc::new);
        Ok(Findings {
            statistics,
            outputs,
        })
    }

    fn observe(
        &self,
        session: &mut Session,
        observer: &Observer,
        recorder: &Recorder,
        samples: &Subset,
        position: usize,
        inputs: Vec<Tensor>,
    ) -> Result<Seen> {
        let sample = samples.index(position);
        let detail = (self.detail)(sample);
        let records = self.calibration.contains(sample);
        let mut table = Table::new(self.module);
        let mut reservoirs = recorder.reservoirs(sample);
        let entry = graph_of_sample(self.module, samples, position);
        let outputs = session
            .run_observed(entry, inputs, &mut |graph, value, tensor| {
                observer.record(&mut table, graph, value, tensor, detail);
                if records {
                    recorder.draw(&mut reservoirs, graph, value, tensor);
                }
            })
            .map_err(|cause| QuantError::Calibration { sample, cause })?;
        let is_measured = self.measured.is_some_and(|it| it.contains(sample));
        Ok(Seen {
            table,
            reservoirs,
            outputs: is_measured.then_some(outputs),
        })
    }
}
