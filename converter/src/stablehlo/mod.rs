//! The StableHLO front end, for the programs that JAX and PyTorch/XLA export.
//!
//! A program is either a file by itself, which is a [`StableHloModel`], or lies in a TensorFlow
//! graph, whose front end inlines it with [`call`].
//!
//! | Module | Job |
//! |---|---|
//! | `bytecode`, `exported` | Decode a file into the functions of `program` |
//! | `literal`, `types` | Decode constants, and choose the types that hold them |
//! | `names`, `model` | Name the operations, and decide which of them to translate |
//! | `walk` | Translates those into the builder, and inlines calls |
//! | `ops` | Lowers the operators that are not control flow |

mod bytecode;
mod exported;
mod literal;
mod model;
mod names;
mod ops;
mod program;
mod types;
mod walk;

pub use bytecode::WRITE_PORTABLE_BYTECODE;
use bytes::Bytes;
pub use model::{StableHloModel, is_stablehlo};
use tflc_ir::ensure;
use walk::{Item, Walker};

use crate::builder::blockers::Result;
use crate::builder::module::{ModuleBuilder, Value};
use crate::frontend::OperatorCounts;

/// A call of a program from a graph in another format.
pub struct Call<'a> {
    /// The calling node's name, which the names of the program's operations start with.
    pub name: &'a str,
    pub bytecode: &'a Bytes,
    /// For a program that was lowered for several platforms, the position of the one to take.
    pub platform_index: Option<usize>,
    pub arguments: &'a [Value],
}

/// Inlines a program into the current graph, and returns its tensor results.
///
/// `visited_nodes` counts the nodes of the whole model, which are held to one limit.
pub fn call(
    module: &mut ModuleBuilder,
    call: &Call,
    visited_nodes: &mut usize,
) -> Result<Vec<Value>> {
    let program = bytecode::read(call.bytecode);
    let program = program.map_err(|error| error.within(format_args!("`{}`", call.name)))?;
    *visited_nodes += program.value_types.len();
    let main = program.main()?;
    let mut walker = Walker::new(module, &program, visited_nodes);

    let mut given = call.arguments.iter();
    let mut arguments = Vec::new();
    for (index, argument) in main.body.arguments.iter().enumerate() {
        let item = if let Some(platform) = call.platform_index.filter(|_| index == 0) {
            walker.platform_index(argument.value, platform)?
        } else if program.is_token(argument.value) {
            Item::Token
        } else if let Some(value) = given.next() {
            walker.argument(argument.value, value)?
        } else {
            break;
        };
        arguments.push(item);
    }
    ensure_all_arguments(main.body.arguments.len() - arguments.len(), given.len())?;

    let results = walker.run(&main.body, call.name, arguments)?;
    let mut values = walker.materialize(&results)?;
    values.retain(|value| *value != Value::Token);
    Ok(values)
}

fn ensure_all_arguments(missing: usize, left_over: usize) -> crate::builder::Result<()> {
    ensure!(missing == 0, "its program takes {missing} more arguments");
    ensure!(
        left_over == 0,
        "its program takes {left_over} fewer arguments"
    );
    Ok(())
}

/// How often each operator occurs in a program. One that cannot be read has none.
pub fn count_operators(bytecode: &Bytes) -> OperatorCounts {
    let program = bytecode::read(bytecode);
    program.map_or_else(
        |_| OperatorCounts::new(),
        |program| program.operator_counts(),
    )
}
