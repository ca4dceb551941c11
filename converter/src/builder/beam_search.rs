//! Prefix beam search for connectionist temporal classification (Graves, 2012, section 7.5).
//!
//! The *beam* holds the most probable label sequences so far, best first. At each step every
//! sequence either stays, or is extended by one label, and the best of all those are kept. A WHILE
//! takes the steps, for the whole batch at once. All probabilities are logarithms.
//!
//! The results are those of TensorFlow's decoder, which visits the sequences one by one and so
//! departs from the textbook in one way. See [`Overtaking`].

use tflc_ir::op::Reduce;
use tflc_ir::{DType, Op, ValueId};

use super::Result;
use super::blockers;
use super::control::{TensorLoop, formula, tensor_loop};
use super::expr::Val;
use super::module::FrontEnd;
use super::ops::ctc::{is_new_label, pack_labels};
use super::ops::search::top_k;
use super::ops::segment::segment_sizes;
use super::ops::shape::fill;
use super::ops::sparse::by_component;

/// Stands for a probability of zero. It is finite, because a difference of infinities is NaN.
const LOG_ZERO: f32 = -1e30;
/// Fills the places after a sequence's last label.
const NO_LABEL: i32 = -1;

#[derive(Clone, Copy, Debug)]
pub struct BeamSpec {
    pub width: usize,
    /// How many of the best sequences are returned. At most `width`.
    pub path_count: usize,
    /// Whether equal neighbours in a returned sequence become one label.
    pub merge_repeats: bool,
}

/// `scores` is `[steps, batch, classes]` with the blank last, and `lengths` has the number of steps
/// of each example.
///
/// The results are the sparse indices of each path, then their values, then their shapes, and
/// lastly their log probabilities as `[batch, paths]`.
pub fn beam_search<F: FrontEnd>(
    front_end: &mut F,
    scores: ValueId,
    lengths: ValueId,
    spec: BeamSpec,
) -> blockers::Result<Vec<ValueId>> {
    let builder = front_end.builder();
    let probabilities = formula(builder, &[scores, lengths], |values| {
        Ok(vec![log_probabilities(values[0], values[1])?])
    })?;
    let start = formula(builder, &probabilities, |values| {
        Ok(Beam::empty(values[0], spec.width).to_list())
    })?;
    let steps = TensorLoop {
        state: &start,
        shared: &probabilities,
        condition: |values| Beam::of(values).step.less(values[Beam::LENGTH].size(0)),
    };
    let end = tensor_loop(front_end, &steps, &take_step)?;
    formula(front_end.builder(), &end, |values| {
        Beam::of(values).best_paths(spec)
    })
}

/// Past an example's length the blank is certain, which leaves its beam as it is.
fn log_probabilities<'a>(scores: Val<'a>, lengths: Val<'a>) -> Result<Val<'a>> {
    let is_step = scores
        .indices_along(0)?
        .less(lengths.to_i32().expand_dims(1));
    let is_label = scores.indices_along(2)?.less(scores.size(2) - 1);
    let only_blank = scores.scalar(LOG_ZERO.into()).when(is_label, 0);
    let normalized = scores.max(LOG_ZERO).unary(Op::LogSoftmax);
    Ok(normalized.when(is_step, only_blank))
}

/// `log(exp(a) + exp(b))`, which does not sink further below [`LOG_ZERO`].
fn log_sum<'a>(a: Val<'a>, b: Val<'a>) -> Val<'a> {
    (a.max(b) + ((-(a - b).abs()).exp() + 1.0).log()).max(LOG_ZERO)
}

/// Except for the first two, the fields are `[batch, width]`.
#[derive(Clone, Copy)]
struct Beam<'a> {
    step: Val<'a>,
    /// `[batch, width, steps]`.
    labels: Val<'a>,
    length: Val<'a>,
    last_label: Val<'a>,
    /// The probability of the alignments that end in a blank, and of those that end in a label.
    in_blank: Val<'a>,
    in_label: Val<'a>,
}

/// What a step offers. A *parent* is the sequence that lacks the last label.
struct Candidates<'a> {
    /// The beam's own sequences, with their new probabilities.
    stayed: Beam<'a>,
    /// The probability of each extension that is not in the beam: `[batch, width, labels]`.
    extended: Val<'a>,
    /// The position of each sequence's parent in the beam, or the width if it is not there.
    parent: Val<'a>,
}

impl<'a> Beam<'a> {
    /// The number of tensors.
    const LENGTH: usize = 6;

    fn of(values: &[Val<'a>]) -> Self {
        Self {
            step: values[0],
            labels: values[1],
            length: values[2],
            last_label: values[3],
            in_blank: values[4],
            in_label: values[5],
        }
    }

    fn to_list(self) -> Vec<Val<'a>> {
        vec![
            self.step,
            self.labels,
            self.length,
            self.last_label,
            self.in_blank,
            self.in_label,
        ]
    }

    /// Only the first place is used, by the sequence without labels.
    fn empty(probabilities: Val<'a>, width: usize) -> Self {
        let cx = probabilities.cx;
        let batch = probabilities.size(1);
        let width = cx.size(width);
        let places = cx.vector(&[batch, width]);
        let impossible = fill(places, cx.float(LOG_ZERO));
        Self {
            step: cx.int(0),
            labels: fill(
                cx.vector(&[batch, width, probabilities.size(0)]),
                cx.int(NO_LABEL),
            ),
            length: fill(places, cx.int(0)),
            last_label: fill(places, cx.int(NO_LABEL)),
            in_blank: impossible.when(width.iota().greater(0), 0),
            in_label: impossible,
        }
    }

    fn total(self) -> Val<'a> {
        log_sum(self.in_blank, self.in_label)
    }

    fn parents(self) -> Result<Val<'a>> {
        let is_used = self.total().greater(LOG_ZERO / 2.0);
        let is_before_last = self
            .labels
            .indices_along(2)?
            .less((self.length - 1).expand_dims(2));
        let stems = self.labels.when(is_before_last, NO_LABEL);
        let differences = stems.expand_dims(2).not_equal(self.labels.expand_dims(1));
        let can_have_parent = is_used & self.length.greater(0);
        let are_used = can_have_parent.expand_dims(2) & is_used.expand_dims(1);
        let is_parent = differences.count_true(3).equal(0) & are_used;
        let width = self.length.size(1);
        Ok(width
            .iota()
            .when(is_parent, width)
            .reduce(Reduce::Min, &[2]))
    }

    fn candidates(self, probabilities: Val<'a>) -> Result<Candidates<'a>> {
        let now = probabilities.gather(self.step, 0);
        let label_count = now.size(1) - 1;
        let width = self.length.size(1);
        let total = self.total();

        // A label can follow itself only after a blank.
        let is_repeat = self.last_label.expand_dims(2).equal(label_count.iota());
        let before = self
            .in_blank
            .expand_dims(2)
            .when(is_repeat, total.expand_dims(2));
        let extended = before + now.narrow(1, 0, label_count)?.expand_dims(1);

        // An extension that is in the beam already adds to that sequence.
        let parent = self.parents()?;
        let has_parent = parent.less(width);
        let last_label = self.last_label.max(0);
        let rows = parent.indices_along(0)? * width + parent.min(width - 1);
        let positions = rows * label_count + last_label;
        let inherited = extended
            .flatten()
            .gather(positions, 0)
            .when(has_parent, LOG_ZERO);
        let taken = positions.when(has_parent, -1).flatten();
        let is_new = segment_sizes(taken, extended.element_count()).equal(0);
        let stayed = Self {
            in_blank: total + now.narrow(1, label_count, 1)?,
            in_label: log_sum(self.in_label + now.gather_in_rows(last_label), inherited),
            ..self
        };
        Ok(Candidates {
            stayed,
            extended: extended.when(is_new.reshape_like(extended), LOG_ZERO),
            parent,
        })
    }

    /// The next beam, from the sequences that stay and the probabilities of their extensions.
    fn keep_best(self, extended: Val<'a>) -> Result<Self> {
        let width = self.length.size(1);
        let label_count = extended.size(2);
        let all = width
            .cx
            .concat(&[self.total(), extended.flatten_last(2)?], 1);
        let best = top_k(all, width)?;
        let stays = best.indices.less(width);
        let extension = (best.indices - width).max(0);
        let source = best.indices.when(stays, extension / label_count);

        let old_length = self.length.gather_in_rows(source);
        let new_label = extension.floor_mod(label_count);
        let written_at = old_length.when(best.indices.greater_equal(width), -1);
        let is_written = self
            .labels
            .indices_along(2)?
            .equal(written_at.expand_dims(2));
        let old_labels = self.labels.gather_in_rows(source);
        Ok(Self {
            step: self.step + 1,
            labels: new_label.expand_dims(2).when(is_written, old_labels),
            length: old_length.when(stays, old_length + 1),
            last_label: self
                .last_label
                .gather_in_rows(source)
                .when(stays, new_label),
            in_blank: self.in_blank.gather_in_rows(source).when(stays, LOG_ZERO),
            in_label: self
                .in_label
                .gather_in_rows(source)
                .when(stays, best.values),
        })
    }

    fn best_paths(self, spec: BeamSpec) -> Result<Vec<Val<'a>>> {
        let mut paths = Vec::new();
        for rank in 0..spec.path_count {
            let labels = self.labels.gather(self.step.cx.size(rank), 1);
            let mut is_kept = labels.not_equal(NO_LABEL);
            if spec.merge_repeats {
                is_kept = is_kept & is_new_label(labels)?;
            }
            paths.push(pack_labels(labels, is_kept));
        }
        let mut results = by_component(&paths);
        results.push(self.total().narrow(1, 0, spec.path_count)?);
        Ok(results)
    }
}

/// Decides which sequences are not extended.
///
/// TensorFlow's decoder offers the extensions in the order of the beam, and each pushes out the
/// worst entry. If a sequence has been pushed out by the time that its parent offers it, the decoder
/// forgets it, and never offers its extensions (`CTCBeamSearchDecoder::Step` in `ctc_beam_search.h`).
/// That depends only on the sequences before it, so repeating the test reaches a fixed point.
struct Overtaking<'a> {
    /// How many places each sequence can lose before it leaves the beam.
    room: Val<'a>,
    /// `[batch, j, i]` counts the extensions of `i` that overtake `j` before its parent offers it.
    overtakers: Val<'a>,
    /// As in [`Candidates`].
    parent: Val<'a>,
}

impl<'a> Overtaking<'a> {
    fn new(candidates: &Candidates<'a>) -> Result<Self> {
        let Candidates {
            stayed,
            extended,
            parent,
        } = *candidates;
        let total = stayed.total();
        let better_count = total
            .expand_dims(1)
            .greater(total.expand_dims(2))
            .count_true(2);

        let offers = extended.flatten_last(2)?.expand_dims(1);
        let own_turn = parent * extended.size(2) + stayed.last_label;
        let is_earlier = offers.indices_along(2)?.less(own_turn.expand_dims(2));
        let overtakes = offers.greater(total.expand_dims(2)) & is_earlier;
        let sizes = [
            total.size(0),
            total.size(1),
            total.size(1),
            extended.size(2),
        ];
        Ok(Self {
            room: total.size(1) - better_count,
            overtakers: overtakes
                .to_i32()
                .reshape_to(&sizes)
                .reduce(Reduce::Sum, &[3]),
            parent,
        })
    }

    /// Takes and gives 1 for each sequence that is extended, and 0 for the others.
    fn refine(&self, is_extended: Val<'a>) -> Result<Val<'a>> {
        let lost = (self.overtakers * is_extended.expand_dims(1)).reduce(Reduce::Sum, &[2]);
        let own_place = self.parent.indices_along(1)?;
        let parent_offers = is_extended.gather_in_rows(self.parent.min(own_place));
        let is_offered = self.parent.less(own_place) & parent_offers.equal(1);
        let is_forgotten = is_offered & lost.greater_equal(self.room);
        Ok(1.0 - is_forgotten.cast(DType::I32))
    }
}

/// `arguments` are the beam and the probabilities.
fn take_step<F: FrontEnd>(
    front_end: &mut F,
    arguments: &[ValueId],
) -> blockers::Result<Vec<ValueId>> {
    let offered = formula(front_end.builder(), arguments, |values| {
        let candidates = Beam::of(values).candidates(values[Beam::LENGTH])?;
        let Overtaking {
            room,
            overtakers,
            parent,
        } = Overtaking::new(&candidates)?;
        let mut results = candidates.stayed.to_list();
        results.extend([candidates.extended, room, overtakers, parent]);
        Ok(results)
    })?;
    let (candidates, overtaking) = offered.split_at(Beam::LENGTH + 1);
    let is_extended = find_extended(front_end, overtaking)?;
    let operands = [candidates, &[is_extended]].concat();
    formula(front_end.builder(), &operands, |values| {
        let is_extended = values[Beam::LENGTH + 1].expand_dims(2).equal(1);
        let extended = values[Beam::LENGTH].when(is_extended, LOG_ZERO);
        Ok(Beam::of(values).keep_best(extended)?.to_list())
    })
}

/// Repeats [`Overtaking::refine`] until it changes nothing. `overtaking` holds that type's fields.
fn find_extended<F: FrontEnd>(
    front_end: &mut F,
    overtaking: &[ValueId],
) -> blockers::Result<ValueId> {
    // The state is the number of changes in the last round, and the answer so far.
    let start = formula(front_end.builder(), overtaking, |values| {
        let one = values[0].cx.int(1);
        Ok(vec![one, one.fill_like(values[0])])
    })?;
    let rounds = TensorLoop {
        state: &start,
        shared: overtaking,
        condition: |values| values[0].greater(0),
    };
    let end = tensor_loop(front_end, &rounds, &|front_end: &mut F, arguments| {
        formula(front_end.builder(), arguments, |values| {
            let overtaking = Overtaking {
                room: values[2],
                overtakers: values[3],
                parent: values[4],
            };
            let refined = overtaking.refine(values[1])?;
            let changes = refined.not_equal(values[1]).to_i32();
            Ok(vec![changes.reduce_all(Reduce::Sum), refined])
        })
    })?;
    Ok(end[1])
}
