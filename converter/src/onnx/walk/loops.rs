//! Translates Loop and Scan.

use tflc_ir::{Bool, DType, Op, Tensor, ValueId, ensure};
use tflc_schema::onnx::{GraphProto, ValueInfoProto};

use super::repetition::{Iteration, Repetition, Step};
use super::{Item, Site, Walker, sizes};
use crate::builder::blockers::{Failure, Result};
use crate::builder::module::FrontEnd;
use crate::onnx::ops::{move_axis, saturate_to_int32};
use crate::onnx::tensors;

/// A longer loop would make the file much larger, for little gain in speed.
const MAX_UNROLLED_ITERATIONS: usize = 16;

/// How Scan reads one of its inputs, or writes one of its outputs.
#[derive(Clone, Copy)]
struct ScanAxis {
    axis: i64,
    is_reversed: bool,
}

impl<'m> Walker<'m> {
    pub(super) fn translate_loop(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        let graph: &GraphProto = site.attributes.required("body")?;
        let carried = site.operands.get(2..).unwrap_or_default().to_vec();
        let count = match site.operand(0) {
            Item::Absent => self.builder().int(i32::MAX),
            operand => {
                let count = self.tensor_of(operand)?;
                self.compute(|cx| Ok(saturate_to_int32(cx.value(count)).reshape(&[]).max(0)))?
            }
        };
        // ONNX Runtime obeys the body's condition even if the node has none, and exporters rely on
        // that.
        let condition = match site.operand(1) {
            Item::Absent => self.builder().constant(Tensor::scalar(Bool::from(true))),
            operand => self.tensor_of(operand)?,
        };
        let repetition = Repetition {
            count,
            condition: Some(self.builder().reshape(condition, &[])?),
            collected_types: element_types(&graph.output, 1 + carried.len())?,
            carried,
            captured: site.captured_values(),
            max_unrolled: MAX_UNROLLED_ITERATIONS,
        };
        self.repeat(&repetition, &|walker, iteration| {
            walker.emit_loop_step(site, graph, iteration)
        })
    }

    fn emit_loop_step(
        &mut self,
        site: &Site<'m>,
        graph: &'m GraphProto,
        iteration: Iteration<'m>,
    ) -> Result<Step<'m>> {
        let carried_count = iteration.carried.len();
        let index = self.in_declared_rank(iteration.index, graph.input.first())?;
        let index = sizes::widen_result(self.builder(), index)?;
        // The body runs only while its condition holds.
        let holds = self.builder().constant(Tensor::scalar(Bool::from(true)));
        let holds = self.in_declared_rank(holds, graph.input.get(1))?;
        let arguments = [vec![index, holds.into()], iteration.carried].concat();
        let frame = site.nested_frame(iteration.captured);
        let mut results = self.evaluate_graph(graph, frame, arguments)?.into_iter();
        Ok(Step {
            condition: results.next().unwrap_or(Item::Absent),
            carried: results.by_ref().take(carried_count).collect(),
            collected: results.collect(),
        })
    }

    /// tf2onnx declares a loop's index as a vector, and ONNX Runtime then passes one.
    fn in_declared_rank(
        &mut self,
        scalar: ValueId,
        input: Option<&ValueInfoProto>,
    ) -> Result<ValueId> {
        let declared = input.and_then(tensors::tensor_type).map(tensors::shape);
        if declared.and_then(|shape| shape.rank()) == Some(1) {
            return Ok(self.builder().reshape(scalar, &[1])?);
        }
        Ok(scalar)
    }

    pub(super) fn translate_scan(&mut self, site: &Site<'m>) -> Result<Vec<Item<'m>>> {
        if site.call.opset < 9 {
            let cause = "has the batch axis that Scan had only in opset 8";
            return Err(Failure::unsupported(cause, "export it with a later opset"));
        }
        let graph: &GraphProto = site.attributes.required("body")?;
        let scanned_count: usize = site.attributes.required("num_scan_inputs")?;
        ensure!(
            (1..=site.operands.len()).contains(&scanned_count),
            "it cannot scan {scanned_count} of its inputs"
        );
        let (carried, scanned) = site.operands.split_at(site.operands.len() - scanned_count);
        let axes = scan_axes(
            site,
            "scan_input_axes",
            "scan_input_directions",
            scanned_count,
        )?;
        let mut inputs = Vec::new();
        for (item, axis) in scanned.iter().zip(axes) {
            inputs.push(self.scan_input(item, axis)?);
        }

        let mut captured = Vec::from_iter(inputs.iter().map(|&input| input.into()));
        captured.extend(site.captured_values());
        let repetition = Repetition {
            count: self.compute(|cx| Ok(cx.value(inputs[0]).size(0)))?,
            condition: None,
            carried: carried.to_vec(),
            captured,
            collected_types: element_types(&graph.output, carried.len())?,
            max_unrolled: MAX_UNROLLED_ITERATIONS,
        };
        let mut results = self.repeat(&repetition, &|walker, iteration| {
            walker.emit_scan_step(site, graph, scanned_count, iteration)
        })?;

        let outputs = &mut results[carried.len()..];
        let axes = scan_axes(
            site,
            "scan_output_axes",
            "scan_output_directions",
            outputs.len(),
        )?;
        for (item, axis) in outputs.iter_mut().zip(axes) {
            *item = self.scan_output(item, axis)?.into();
        }
        Ok(results)
    }

    fn emit_scan_step(
        &mut self,
        site: &Site<'m>,
        graph: &'m GraphProto,
        scanned_count: usize,
        iteration: Iteration<'m>,
    ) -> Result<Step<'m>> {
        let carried_count = iteration.carried.len();
        let mut arguments = iteration.carried;
        let mut captured = iteration.captured.into_iter();
        for value in captured.by_ref().take(scanned_count) {
            let input = self.tensor(&value)?;
            let row =
                self.compute(|cx| Ok(cx.value(input).gather(cx.value(iteration.index), 0)))?;
            arguments.push(row.into());
        }
        let frame = site.nested_frame(captured);
        let mut results = self.evaluate_graph(graph, frame, arguments)?.into_iter();
        Ok(Step {
            condition: Item::Absent,
            carried: results.by_ref().take(carried_count).collect(),
            collected: results.collect(),
        })
    }

    /// The input, with its rows in the order of the iterations.
    fn scan_input(&mut self, item: &Item<'m>, scan: ScanAxis) -> Result<ValueId> {
        let input = self.tensor_of(item)?;
        let rows = self.compute(|cx| move_axis(cx.value(input), scan.axis, 0))?;
        self.reverse_rows_if(rows, scan.is_reversed)
    }

    fn scan_output(&mut self, item: &Item<'m>, scan: ScanAxis) -> Result<ValueId> {
        let rows = self.tensor_of(item)?;
        let rows = self.reverse_rows_if(rows, scan.is_reversed)?;
        self.compute(|cx| move_axis(cx.value(rows), 0, scan.axis))
    }

    fn reverse_rows_if(&mut self, rows: ValueId, is_reversed: bool) -> Result<ValueId> {
        if !is_reversed {
            return Ok(rows);
        }
        self.compute(|cx| Ok(cx.value(rows).binary(Op::Reverse, cx.ints(&[0]))))
    }
}

fn scan_axes(
    site: &Site,
    axes: &'static str,
    directions: &'static str,
    count: usize,
) -> Result<Vec<ScanAxis>> {
    let axes = site.attributes.get(axes)?.unwrap_or(vec![0i64; count]);
    let directions: Vec<i64> = site.attributes.get(directions)?.unwrap_or(vec![0; count]);
    ensure!(
        axes.len() == count && directions.len() == count,
        "it needs an axis and a direction for each scanned tensor"
    );
    let mut scans = Vec::new();
    for (axis, direction) in axes.into_iter().zip(directions) {
        let is_reversed = direction != 0;
        scans.push(ScanAxis { axis, is_reversed });
    }
    Ok(scans)
}

/// The element types of a body's outputs from `first` on. An undeclared one is taken as float32.
fn element_types(outputs: &[ValueInfoProto], first: usize) -> Result<Vec<DType>> {
    let mut types = Vec::new();
    for output in outputs.iter().skip(first) {
        types.push(match tensors::tensor_type(output) {
            Some(declared) if declared.elem_type != 0 => tensors::dtype(declared.elem_type)?,
            _ => DType::F32,
        });
    }
    Ok(types)
}
