//! Which layers to blame, and in which order.

use std::collections::HashSet;

use serde::Serialize;

use super::causes::{Blame, Cause, Examiner};
use super::measure::Study;
use super::subject::Subject;
use super::{layer, probe};
use crate::compare::{Noise, Result};

/// A layer that alone leaves the outputs more than this is no culprit, and one that leaves them less is one.
const HARMLESS_DB: f64 = 40.0;
const HARMFUL_DB: f64 = 20.0;
/// Between the two, a culprit causes at least this share of all harm.
const MIN_SHARE: f64 = 0.1;
/// A layer with wrong weights can make later ones look wrong too, with up to this much more harm.
const KNOCK_ON_FACTOR: f64 = 10.0;

/// A culprit.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// Its position among the layers.
    pub layer: usize,
    pub name: String,
    pub cause: Cause,
    /// Its share of the outputs' error, from 0 to 1.
    pub share: f64,
    /// Sentences that give the evidence.
    pub explanation: String,
    pub advice: &'static str,
}

fn harm(study: &Study) -> f64 {
    study.harm.unwrap_or(0.0)
}

/// The layers that do enough harm, the worst first.
fn harmful(studies: &[Study]) -> Vec<usize> {
    let total: f64 = studies.iter().map(harm).sum();
    let is_culprit = |study: &Study| {
        let db = Noise::db_of_ratio(harm(study));
        db < HARMFUL_DB || (db < HARMLESS_DB && harm(study) >= MIN_SHARE * total)
    };
    let mut layers: Vec<usize> = (0..studies.len()).filter(|&layer| is_culprit(&studies[layer])).collect();
    layers.sort_by(|&a, &b| harm(&studies[b]).total_cmp(&harm(&studies[a])));
    layers
}

pub fn attainable_db(studies: &[Study]) -> f64 {
    let culprits: HashSet<usize> = harmful(studies).into_iter().collect();
    Noise::db_of_ratio(
        studies.iter().enumerate().filter(|(layer, _)| !culprits.contains(layer)).map(|(_, study)| harm(study)).sum(),
    )
}

/// Contradictory scales and a foreign calibration come first, because they explain the harm that other layers do.
pub fn find(subject: &Subject, studies: &[Study]) -> Result<Vec<Finding>> {
    let (examiner, layers) = (Examiner::new(subject, studies), harmful(studies));
    let parts = probe::worst_parts(subject, &layers.iter().map(|&layer| &studies[layer]).collect::<Vec<_>>())?;
    let mut blames: Vec<Blame> = layers.iter().zip(parts).map(|(&layer, part)| examiner.explain(layer, part)).collect();
    if let Some(&Blame { cause: Cause::WrongWeights, harm: worst, .. }) = blames.first() {
        let rivals = (0..blames.len())
            .filter(|&at| blames[at].cause == Cause::WrongWeights && blames[at].harm * KNOCK_ON_FACTOR >= worst);
        let earliest = rivals.min_by_key(|&at| blames[at].layer).unwrap_or(0);
        blames[..=earliest].rotate_right(1);
    }
    let total: f64 = studies.iter().map(harm).sum();
    let calibration = examiner
        .foreign_calibration()
        .filter(|blame| 2.0 * blame.harm >= total && Noise::db_of_ratio(total) < HARMLESS_DB);

    let mut named = HashSet::new();
    let finding = |blame: Blame| Finding {
        layer: blame.layer,
        name: layer::name(subject, studies[blame.layer].value),
        cause: blame.cause,
        share: if total > 0.0 { blame.harm / total } else { 0.0 },
        explanation: blame.explanation,
        advice: blame.cause.advice(),
    };
    let all = examiner.contradictions().into_iter().chain(calibration).chain(blames);
    Ok(all.map(finding).filter(|finding| named.insert(finding.name.clone())).collect())
}
