//! Finds the nodes that some outputs need, in an order in which they can be translated.

use std::collections::{BTreeSet, HashMap, HashSet};

use tflc_schema::onnx::{GraphProto, NodeProto};

use super::model::nested_graphs;
use crate::frontend::ImportError;

/// A node without a name goes by its first result.
pub fn node_name(node: &NodeProto) -> &str {
    let mut names = [&node.name].into_iter().chain(&node.output);
    names.find(|name| !name.is_empty()).unwrap_or(&node.op_type)
}

/// The names that a node's nested graphs take from the graph around it.
pub fn captured_names(node: &NodeProto) -> BTreeSet<&str> {
    nested_graphs(node).flat_map(free_names).collect()
}

fn free_names(graph: &GraphProto) -> BTreeSet<&str> {
    let mut names = BTreeSet::from_iter(graph.output.iter().map(|output| &*output.name));
    let mut defined = HashSet::from([""]);
    defined.extend(graph.input.iter().map(|input| &*input.name));
    defined.extend(graph.initializer.iter().map(|tensor| &*tensor.name));
    for sparse in &graph.sparse_initializer {
        defined.extend(sparse.values.as_ref().map(|values| &*values.name));
    }
    for node in &graph.node {
        names.extend(read_names(node));
        defined.extend(node.output.iter().map(String::as_str));
    }
    names.retain(|name| !defined.contains(name));
    names
}

fn read_names(node: &NodeProto) -> Vec<&str> {
    let mut names = Vec::from_iter(node.input.iter().map(String::as_str));
    names.extend(captured_names(node));
    names
}

pub struct Schedule<'m> {
    pub nodes: Vec<&'m NodeProto>,
    /// The names that those nodes or the outputs read.
    pub needed: HashSet<&'m str>,
}

impl<'m> Schedule<'m> {
    /// The search does not look behind a name that `is_given`.
    pub fn new(
        nodes: &'m [NodeProto],
        outputs: &[&'m str],
        is_given: impl Fn(&str) -> bool,
    ) -> Result<Self, ImportError> {
        let mut producers = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            for name in &node.output {
                if name.is_empty() || is_given(name) {
                    continue;
                }
                if producers.insert(name.as_str(), index).is_some() {
                    let cause = format!("two nodes give the tensor `{name}`");
                    return Err(ImportError::invalid(cause));
                }
            }
        }

        let roots = outputs.iter().filter_map(|name| producers.get(name));
        let mut order = post_order(nodes, &producers, roots.copied())?;
        // The file's order is kept as far as it is valid. Tools that edit graphs often break it.
        order.sort_unstable();
        let order = post_order(nodes, &producers, order.into_iter())?;

        let nodes = Vec::from_iter(order.into_iter().map(|index| &nodes[index]));
        let mut needed = HashSet::from_iter(outputs.iter().copied());
        needed.extend(nodes.iter().flat_map(|node| read_names(node)));
        needed.remove("");
        Ok(Self { nodes, needed })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Unseen,
    Started,
    Finished,
}

/// The `roots` and all that they depend on, with every node after its operands.
fn post_order(
    nodes: &[NodeProto],
    producers: &HashMap<&str, usize>,
    roots: impl DoubleEndedIterator<Item = usize>,
) -> Result<Vec<usize>, ImportError> {
    let mut order = Vec::new();
    let mut progress = vec![Progress::Unseen; nodes.len()];
    let mut stack = Vec::from_iter(roots.rev());
    while let Some(&index) = stack.last() {
        if progress[index] != Progress::Unseen {
            stack.pop();
            if progress[index] == Progress::Started {
                progress[index] = Progress::Finished;
                order.push(index);
            }
            continue;
        }
        progress[index] = Progress::Started;
        for name in read_names(&nodes[index]) {
            let Some(&producer) = producers.get(name) else {
                continue;
            };
            if progress[producer] == Progress::Started {
                let cause = format!("the graph has a cycle through the tensor `{name}`");
                return Err(ImportError::invalid(cause));
            }
            stack.push(producer);
        }
    }
    Ok(order)
}
