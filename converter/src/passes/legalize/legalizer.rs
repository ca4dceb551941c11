//! The search for a legal replacement of a node.
//!
//! A pattern emits operators through the [`Legalizer`], which legalizes each of them in turn. If
//! one cannot be made legal, the whole attempt is rolled back and the next pattern is tried. So an
//! error always names the model's own operator, and never a half-finished expansion of it.

use tflc_ir::contract::{self, Platform, Rule, Site, Violation};
use tflc_ir::op::Unary;
use tflc_ir::{DType, Graph, Node, NodeId, Op, ValueId};

use super::operands;
use crate::builder::Builder;

/// The values that take the place of a node's results, or `None` if a pattern does not apply.
pub type Replacement = Option<Vec<ValueId>>;

/// Computes the results of a node with other operators.
pub type Pattern = fn(&mut Legalizer, &Node) -> Replacement;

/// How many patterns may build on each other.
const MAX_DEPTH: usize = 6;

/// What makes a node illegal on the platform, apart from what quantization will change.
pub fn violations(site: Site, platform: Platform) -> Vec<Violation> {
    match site.op() {
        // Both are decomposed later, into operators that every target has.
        Op::FakeQuant(_) | Op::Unary(Unary::Erf) => Vec::new(),
        Op::Custom { code, .. } if &**code == "ethos-u" => {
            let cause = "Vela compiled it for this file's memory plan, \
                         which writing the file anew would lose";
            let violation = Violation::at(site, Rule::Kernel, cause);
            vec![violation.help("convert the model that was given to Vela")]
        }
        _ => contract::errors_before_quantization(site, platform),
    }
}

pub struct Legalizer<'a> {
    pub builder: &'a mut Builder,
    pub platform: Platform,
    patterns: fn(&Op) -> Vec<Pattern>,
    /// What a node has to satisfy besides the platform's rules.
    preference: fn(Site) -> bool,
    /// The nodes whose patterns are running. Meeting one of their kind again would be a cycle.
    in_progress: Vec<NodeKind>,
    warnings: Vec<Violation>,
}

#[derive(PartialEq)]
struct NodeKind {
    operator: String,
    dtype: DType,
    rank: usize,
}

impl<'a> Legalizer<'a> {
    pub fn new(
        builder: &'a mut Builder,
        platform: Platform,
        patterns: fn(&Op) -> Vec<Pattern>,
    ) -> Self {
        Self {
            builder,
            platform,
            patterns,
            preference: |_| true,
            in_progress: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Also replaces the legal nodes that do not satisfy `preference`.
    pub fn preferring(mut self, preference: fn(Site) -> bool) -> Self {
        self.preference = preference;
        self
    }

    pub fn into_warnings(self) -> Vec<Violation> {
        self.warnings
    }

    pub fn graph(&self) -> &Graph {
        &self.builder.graph
    }

    /// Redirects the users of an illegal node to a legal replacement, if there is one.
    pub fn replace_if_illegal(&mut self, id: NodeId) {
        let site = self.site(id);
        // A replacement would lose the node's scales, or its place in the order of effects.
        let is_quantized = site
            .values()
            .any(|value| site.graph.ty(value).quant.is_some());
        if is_quantized || site.op().has_effect() || self.is_legal(id) {
            return;
        }
        let node = site.node.clone();
        let Some(results) = self.find_replacement(&node) else {
            return;
        };
        for (&old, new) in node.outputs.iter().zip(results) {
            self.builder.graph.replace_uses(old, new);
        }
    }

    /// The results of `op`, computed by legal operators.
    pub fn emit(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Replacement {
        let op = op.into();
        let inputs = operands::adapt(self, &op, inputs)?;
        let id = NodeId(self.graph().node_slots() as u32);
        let results = self.builder.emit(op, &inputs).ok()?;
        let was_folded = self.graph().node_slots() == id.index();
        if was_folded || self.is_legal(id) {
            return Some(results);
        }
        let node = self.graph().node(id).clone();
        let replacement = self.find_replacement(&node);
        self.builder.graph.remove_node(id);
        replacement
    }

    /// Runs `work`, and removes the nodes and warnings that it added if it returns `None`.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let first_new_node = self.graph().node_slots();
        let first_new_warning = self.warnings.len();
        let result = work(self);
        if result.is_none() {
            self.warnings.truncate(first_new_warning);
            for index in (first_new_node..self.graph().node_slots()).rev() {
                self.builder.graph.remove_node(NodeId(index as u32));
            }
        }
        result
    }

    /// Tries one pattern on a node. On failure, it leaves no node behind.
    pub fn try_pattern(&mut self, pattern: Pattern, node: &Node) -> Replacement {
        self.attempt(|ctx| {
            let results = pattern(ctx, node)?;
            for (&old, &new) in node.outputs.iter().zip(&results) {
                if ctx.graph().dtype(old) != ctx.graph().dtype(new) {
                    return None;
                }
                // The users' types were inferred from the old shape, so keep all that it knew.
                let old_shape = ctx.graph().shape(old).clone();
                ctx.builder.refine(new, &old_shape).ok()?;
            }
            Some(results)
        })
    }

    /// Warns that the replacement of `node` computes in another type.
    pub fn warn(&mut self, node: &Node, cause: String) {
        let warning = Violation::at(self.site(node.id), Rule::Type, cause).warning();
        self.warnings.push(warning);
    }

    fn find_replacement(&mut self, node: &Node) -> Replacement {
        let site = self.site(node.id);
        let kind = NodeKind {
            operator: node.op.name().to_owned(),
            dtype: site.data().dtype,
            rank: site.rank(),
        };
        if self.in_progress.len() == MAX_DEPTH || self.in_progress.contains(&kind) {
            return None;
        }
        self.in_progress.push(kind);
        let patterns = (self.patterns)(&node.op);
        let replacement = patterns
            .into_iter()
            .find_map(|pattern| self.try_pattern(pattern, node));
        self.in_progress.pop();
        replacement
    }

    fn site(&self, id: NodeId) -> Site<'_> {
        Site {
            graph: self.graph(),
            node: self.graph().node(id),
        }
    }

    fn is_legal(&self, id: NodeId) -> bool {
        let site = self.site(id);
        (self.preference)(site) && violations(site, self.platform).is_empty()
    }
}
