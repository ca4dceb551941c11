//! Drives the module builder as a front end would, with no source format involved.

use tflc_ir::op::{Compare, Unary};
use tflc_ir::{DType, Dim, Op, Origin, Shape, Tensor, Type, ValueId};

use super::{FailedNode, FrontEnd, ModuleBuilder, Value, build_signatures};
use crate::builder::blockers::Result;
use crate::builder::control::{self, Branches, LoopArgument, LoopGraphs};
use crate::builder::lists::List;
use crate::builder::state::{RepeatedKeys, TableEntries};
use crate::frontend::{ImportOptions, Translation};

/// Builds the signature `main`, whose output `y` is the result of a node named `node`.
fn build(
    module: &mut ModuleBuilder,
    emit: impl Fn(&mut ModuleBuilder) -> Result<ValueId>,
) -> Translation {
    let translation = build_signatures(module, &["main"], |module, _| {
        module.builder().origin = Origin::new("node");
        let result = emit(module);
        module.add_output("y", "Test", result)
    });
    translation.unwrap()
}

fn ir_of(
    module: &mut ModuleBuilder,
    emit: impl Fn(&mut ModuleBuilder) -> Result<ValueId>,
) -> String {
    let translation = build(module, emit);
    assert_eq!(translation.blockers, []);
    translation.module.to_string()
}

fn new_module() -> ModuleBuilder {
    ModuleBuilder::new(&ImportOptions::default())
}

fn input(module: &mut ModuleBuilder, name: &str, dtype: DType, sizes: &[usize]) -> ValueId {
    module
        .builder()
        .graph
        .add_input(name, Type::new(dtype, Shape::fixed(sizes)))
}

fn negate(module: &mut ModuleBuilder, values: Vec<Value>) -> Result<Vec<Value>> {
    let x = module.tensor(&values[0])?;
    Ok(vec![module.builder().op(Unary::Neg, &[x])?.into()])
}

fn multiply(module: &mut ModuleBuilder, values: Vec<Value>) -> Result<Vec<Value>> {
    let x = module.tensor(&values[0])?;
    let factor = module.tensor(&values[1])?;
    Ok(vec![module.builder().mul(x, factor)?.into()])
}

/// Emits `if condition { -x } else { x * 3 }`.
fn negate_or_triple(module: &mut ModuleBuilder, condition: ValueId) -> Result<ValueId> {
    let x = input(module, "x", DType::F32, &[4]);
    let three = module.builder().float(3.0);
    let branches = Branches {
        then: &negate,
        otherwise: &multiply,
    };
    let arguments = [x.into(), three.into()];
    let results = control::conditional(module, &condition.into(), &arguments, branches)?;
    module.tensor(&results[0])
}

/// Emits `for step in 0..3 { state = body(step, state, captured) }`, and returns the state.
fn repeat_three_times(
    module: &mut ModuleBuilder,
    state: Value,
    captured: ValueId,
    body: impl Fn(&mut ModuleBuilder, ValueId, &Value, ValueId) -> Result<Value>,
) -> Result<Value> {
    let zero = module.builder().int(0);
    // The captured tensor is passed as a variable, so the builder has to find it to be invariant.
    let arguments = [zero.into(), state, captured.into()].map(|value| LoopArgument {
        value,
        may_change: true,
    });
    let graphs = LoopGraphs {
        condition: &|module: &mut ModuleBuilder, values: Vec<Value>| {
            let step = module.tensor(&values[0])?;
            Ok(vec![
                module
                    .builder()
                    .with_scalar(Compare::Less, step, 3.0)?
                    .into(),
            ])
        },
        body: &|module: &mut ModuleBuilder, values: Vec<Value>| {
            let step = module.tensor(&values[0])?;
            let captured = module.tensor(&values[2])?;
            let state = body(module, step, &values[1], captured)?;
            let next_step = module.builder().with_scalar(Op::ADD, step, 1.0)?;
            Ok(vec![next_step.into(), state, captured.into()])
        },
    };
    Ok(control::while_loop(module, arguments.into(), graphs)?.remove(1))
}

#[test]
fn a_branch_takes_tensors_as_inputs_and_copies_constants() {
    insta::assert_snapshot!(ir_of(&mut new_module(), |module| {
        let condition = input(module, "condition", DType::Bool, &[]);
        negate_or_triple(module, condition)
    }));
}

#[test]
fn a_constant_condition_leaves_only_the_branch_that_is_taken() {
    insta::assert_snapshot!(ir_of(&mut new_module(), |module| {
        let condition = module.builder().int(1);
        negate_or_triple(module, condition)
    }));
}

#[test]
fn a_loop_variable_that_grows_gets_a_dynamic_dimension() {
    insta::assert_snapshot!(ir_of(&mut new_module(), |module| {
        let row = input(module, "row", DType::F32, &[1, 4]);
        let rows = repeat_three_times(module, row.into(), row, |module, _, rows, row| {
            let rows = module.tensor(rows)?;
            Ok(module
                .builder()
                .op(Op::Concat { axis: 0 }, &[rows, row])?
                .into())
        })?;
        module.tensor(&rows)
    }));
}

#[test]
fn a_list_that_a_loop_fills_is_allocated_before_the_loop() {
    insta::assert_snapshot!(ir_of(&mut new_module(), |module| {
        let element = input(module, "element", DType::F32, &[2]);
        let empty = List::new(DType::F32, Shape::UNRANKED, module.builder().int(3));
        let filled = repeat_three_times(module, empty.into(), element, |module, step, list, x| {
            let Value::List(list) = list else {
                return Err(list.mismatch("a tensor list"));
            };
            Ok(list.with_element(module.builder(), step, x)?.into())
        })?;
        let Value::List(filled) = &filled else {
            return Err(filled.mismatch("a tensor list"));
        };
        Ok(filled.stack(module.builder())?)
    }));
}

/// Only `total` exists at run time: `weight` is never assigned, and nothing needs `last_input`.
#[test]
fn only_a_variable_that_is_assigned_and_needed_exists_at_run_time() {
    let mut module = new_module();
    let [weight, total, last_input] = ["weight", "total", "last_input"].map(|name| {
        let initial = Tensor::scalar(2.0_f32);
        let id = module
            .state
            .declare_variable(name.to_owned(), Type::of(&initial));
        module.state.set_initial_value(id, Some(initial));
        id
    });
    insta::assert_snapshot!(ir_of(&mut module, |module| {
        let x = input(module, "x", DType::F32, &[]);
        module.assign_variable(last_input, x)?;
        let factor = module.read_variable(weight)?;
        let previous = module.read_variable(total)?;
        let product = module.builder().mul(x, factor)?;
        let sum = module.builder().add(previous, product)?;
        module.assign_variable(total, sum)?;
        Ok(sum)
    }));
}

#[test]
fn a_table_with_string_keys_is_filled_by_the_initializer() {
    let mut module = new_module();
    let table = module.state.declare_table();
    let entries = TableEntries {
        keys: Tensor::from_strings(&[2], vec!["no".into(), "yes".into()]).unwrap(),
        values: Tensor::vector(vec![10_i32, 20]),
    };
    module
        .state
        .fill_table(table, &entries, RepeatedKeys::Refuse)
        .unwrap();
    insta::assert_snapshot!(ir_of(&mut module, |module| {
        let words = input(module, "words", DType::String, &[5]);
        let default = module.builder().int(-1);
        module.look_up(table, words, default)
    }));
}

#[test]
fn a_need_inside_a_branch_is_traced_to_the_input() {
    let translation = build(&mut new_module(), |module| {
        let condition = input(module, "condition", DType::Bool, &[]);
        let shape = Shape::from(vec![Dim::DYNAMIC, Dim::Known(4)]);
        let x = module
            .builder()
            .graph
            .add_input("x", Type::new(DType::F32, shape));
        let branches = Branches {
            then: &negate,
            otherwise: &|module: &mut ModuleBuilder, values: Vec<Value>| {
                let x = module.tensor(&values[0])?;
                module.builder().sizes(x, "input")?;
                Ok(values)
            },
        };
        let results = control::conditional(module, &condition.into(), &[x.into()], branches)?;
        module.tensor(&results[0])
    });
    let [blocker] = &translation.blockers[..] else {
        panic!("expected one blocker: {:?}", translation.blockers);
    };
    assert_eq!(blocker.help.as_deref(), Some("add --input-node x=1x4"));
}

#[test]
fn a_failure_that_no_output_depends_on_is_not_reported() {
    let translation = build(&mut new_module(), |module| {
        let mut poisons = Vec::new();
        for name in ["dead", "needed"] {
            let node = FailedNode {
                name,
                op: "Mystery",
                operands: &[],
                help_if_unknown: None,
            };
            poisons.push(module.record_failure(node, super::Failure::UnknownOperator)?);
        }
        module.tensor(&Value::Poison(poisons[1]))
    });
    let nodes: Vec<_> = translation
        .blockers
        .iter()
        .map(|blocker| &blocker.node)
        .collect();
    assert_eq!(nodes, ["needed"]);
}
