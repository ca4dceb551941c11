//! The ways to raise each layer's precision, from 4-bit weights up to float, ranked by the noise
//! that they remove for their cost.

use std::collections::HashMap;

use tflc_ir::contract::Site;
use tflc_ir::{Graph, Module, Node, ValueId};

use crate::boundary::ModuleNode;
use crate::kernels::Kernels;
use crate::methods::sensitivity::{self, Probe};
use crate::methods::weight_count;
use crate::plan::{GraphPlan, Plan, Scheme};
use crate::roles::{is_weighted, real_operands, real_results};
use crate::sharing::SharedWeights;
use crate::signatures::sampled_graphs;
use crate::validate::Subset;
use crate::weights::WeightFormat;
use crate::{Affine, IntType, Mode, Progress, Result, Rule, costs};

/// The share of the measured noise of rounded weights that is left once they are optimized.
const LEFT_BY_OPTIMIZATION: f64 = 0.3;
/// The noise of 8-bit weights against that of 4-bit ones.
const INT8_NOISE_RATIO: f64 = 1.0 / 256.0;
/// What the conversions around a layer add to the file.
const CONVERSION_BYTES: u64 = 400;
/// The noise of every unit's weights and activations in a model that cannot be probed.
const ASSUMED_NOISES: [f64; 2] = [1e-2, 1e-4];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Int8Weights,
    Int16Activations,
    Float,
}

#[derive(Debug, Clone, Copy)]
pub struct Upgrade {
    /// The position of the unit that it changes.
    pub unit: usize,
    pub change: Change,
    /// The noise-to-signal ratio that it is expected to remove from the outputs.
    pub gain: f64,
    /// What it is expected to add to the file.
    pub bytes: u64,
}

pub struct Upgrades {
    units: Vec<Unit>,
    /// All upgrades, the most worthwhile first.
    pub ranked: Vec<Upgrade>,
}

/// A layer and the operators that follow it up to the next layers. Their precision changes as one.
struct Unit {
    /// A rule without settings for each node. The first `layers` are those of the layers.
    rules: Vec<Rule>,
    layers: usize,
    four_bits: Option<FourBits>,
    /// An embedding table with a float result has no activations to raise.
    has_integer_activations: bool,
    weights: u64,
    channels: u64,
    /// The nanoseconds that 16-bit activations add.
    time_of_16_bits: f64,
    /// The noises that its lowest precision causes.
    weight_noise: f64,
    activation_noise: f64,
}

/// How a layer can have 4-bit weights.
#[derive(Clone, Copy)]
struct FourBits {
    mode: Mode,
    format: WeightFormat,
}

impl Upgrades {
    /// `plan` is the module's plan for int8.
    pub fn measure(
        module: &Module,
        plan: &Plan,
        samples: &Subset,
        progress: &Progress,
    ) -> Result<Self> {
        let quantized = plan.apply(module)?;
        let mut units: Vec<Unit> = Vec::new();
        let sharing = SharedWeights::find(module);
        let mut unit_of_layer = HashMap::new();
        let mut unit_of_name = HashMap::new();
        for id in sampled_graphs(module, samples) {
            let graph = module.graph(id);
            let groups = group_by_layer(graph, &plan[id]);
            let mut found = Vec::new();
            let mut probes = Vec::new();
            for nodes in &groups {
                let unit = Unit::new(graph, nodes, plan[id][nodes[0].id].scheme, plan.kernels);
                let format = unit.four_bits.map_or(WeightFormat::INT8, |it| it.format);
                probes.push(Probe::Weights(nodes[0].id, format));
                let rounded = rounded_values(graph, quantized.graph(id), nodes);
                probes.push(Probe::Activations(rounded));
                found.push(unit);
            }
            let noises = sensitivity::measure(module, id, &probes, samples, progress)?
                .unwrap_or_else(|| ASSUMED_NOISES.repeat(found.len()));
            let noises = noises.as_chunks::<2>().0;
            for ((mut unit, nodes), &[of_weights, of_activations]) in
                found.into_iter().zip(&groups).zip(noises)
            {
                unit.weight_noise = LEFT_BY_OPTIMIZATION * of_weights;
                unit.activation_noise = of_activations;
                // Layers that share their weights change as one, so that those are stored once.
                let layer = ModuleNode::new(id, nodes[0].id);
                let first_user = sharing.users_with(layer).first().copied().unwrap_or(layer);
                // So do layers of the same name, which no rule can tell apart.
                let name = (nodes[0].origin.name(), nodes[0].op.name());
                let with_same_weights = unit_of_layer.get(&first_user).copied();
                let position = with_same_weights
                    .or(unit_of_name.get(&name).copied())
                    .unwrap_or(units.len());
                unit_of_layer.insert(first_user, position);
                unit_of_name.insert(name, position);
                if with_same_weights.is_some() {
                    unit.weights = 0;
                }
                match units.get_mut(position) {
                    Some(earlier) => earlier.absorb(unit),
                    None => units.push(unit),
                }
            }
        }

        let mut ranked = Vec::new();
        for (position, unit) in units.iter().enumerate() {
            ranked.extend(unit.upgrades(position));
        }
        if !plan.kernels.allows_float() {
            ranked.retain(|upgrade| upgrade.change != Change::Float);
        }
        rank(&mut ranked, &units, costs::of_module(module, plan));
        Ok(Self { units, ranked })
    }

    /// The rules that turn int8 into the model with these upgrades, and no others.
    pub fn rules(&self, taken: &[Upgrade]) -> Vec<Rule> {
        let mut changes = vec![Vec::new(); self.units.len()];
        for upgrade in taken {
            changes[upgrade.unit].push(upgrade.change);
        }
        self.units
            .iter()
            .zip(changes)
            .flat_map(|(unit, changes)| unit.rules_for(&changes))
            .collect()
    }
}

impl Unit {
    /// `scheme` is that of the layer, which is the first node.
    fn new(graph: &Graph, nodes: &[&Node], scheme: Scheme, kernels: Kernels) -> Self {
        let layer = nodes[0];
        let weights = weight_count(graph, layer) as u64;
        let mode = if matches!(scheme, Scheme::Dynamic(_)) {
            Mode::DynamicInt4
        } else {
            Mode::Int4
        };
        let four_bits = match kernels
            .nearest_scheme(graph, layer, mode.scheme())
            .weights()
        {
            Some(format) if format.bits == 4 && weights > 0 => Some(FourBits { mode, format }),
            _ => None,
        };
        let mut rules = Vec::new();
        for node in nodes {
            let mut rule = Rule::for_name(node.origin.name());
            rule.op = Some(node.op.name().into());
            rules.push(rule);
        }
        Self {
            rules,
            layers: 1,
            weight_noise: 0.0,
            activation_noise: 0.0,
            four_bits,
            has_integer_activations: scheme.int().is_some(),
            weights,
            channels: graph.shape(layer.outputs[0]).size(-1).unwrap_or(0) as u64,
            time_of_16_bits: time_of_16_bits(graph, nodes, kernels),
        }
    }

    /// Adds a unit that has to change together with this one.
    fn absorb(&mut self, mut other: Self) {
        self.rules.insert(self.layers, other.rules.remove(0));
        self.layers += 1;
        self.rules.extend(other.rules);
        self.weights += other.weights;
        self.channels += other.channels;
        self.time_of_16_bits += other.time_of_16_bits;
        self.weight_noise += other.weight_noise;
        self.activation_noise += other.activation_noise;
    }

    fn upgrades(&self, unit: usize) -> Vec<Upgrade> {
        let mut weight_noise = self.weight_noise;
        let mut upgrades = Vec::new();
        if self.four_bits.is_some() {
            let at_8_bits = INT8_NOISE_RATIO * weight_noise;
            upgrades.push(Upgrade {
                unit,
                change: Change::Int8Weights,
                gain: weight_noise - at_8_bits,
                bytes: self.weights / 2,
            });
            weight_noise = at_8_bits;
        }
        if self.has_integer_activations {
            // The bias goes from 32 bits to 64.
            let bytes = 4 * self.channels + CONVERSION_BYTES;
            upgrades.push(Upgrade {
                unit,
                change: Change::Int16Activations,
                gain: self.activation_noise,
                bytes,
            });
        }
        upgrades.push(Upgrade {
            unit,
            change: Change::Float,
            gain: weight_noise,
            bytes: 3 * self.weights + CONVERSION_BYTES,
        });
        upgrades
    }

    fn rules_for(&self, changes: &[Change]) -> Vec<Rule> {
        if changes.contains(&Change::Float) {
            return in_mode(&self.rules, Mode::None);
        }
        let four_bits = if changes.contains(&Change::Int8Weights) {
            None
        } else {
            self.four_bits
        };
        if changes.contains(&Change::Int16Activations) {
            let mut rules = in_mode(&self.rules, Mode::Int16x8);
            for rule in &mut rules[..self.layers] {
                rule.weight_bits = four_bits.map(|_| 4);
            }
            return rules;
        }
        match four_bits {
            Some(four_bits) => in_mode(&self.rules[..self.layers], four_bits.mode),
            None => Vec::new(),
        }
    }
}

fn time_of_16_bits(graph: &Graph, nodes: &[&Node], kernels: Kernels) -> f64 {
    let mut extra = 0.0;
    for &node in nodes {
        let site = Site { graph, node };
        if is_weighted(&node.op) {
            extra += costs::of_raise_to_16_bits(site, kernels);
        } else {
            extra += costs::of_node(site, Scheme::INT16, kernels);
            extra -= costs::of_node(site, Scheme::INT8, kernels);
        }
    }
    extra.max(0.0)
}

fn in_mode(rules: &[Rule], mode: Mode) -> Vec<Rule> {
    let mut rules = rules.to_vec();
    for rule in &mut rules {
        rule.mode = Some(mode);
    }
    rules
}

/// Sorts upgrades by their gain for their cost. Float is the last resort.
fn rank(upgrades: &mut [Upgrade], units: &[Unit], time: f64) {
    let totals = Totals {
        weights: units.iter().map(|unit| unit.weights).sum(),
        time,
    };
    upgrades.sort_by(|a, b| {
        let by_kind = (a.change == Change::Float).cmp(&(b.change == Change::Float));
        by_kind.then(worth(b, &units[b.unit], &totals).total_cmp(&worth(
            a,
            &units[a.unit],
            &totals,
        )))
    });
}

struct Totals {
    weights: u64,
    /// The nanoseconds of the int8 model.
    time: f64,
}

fn worth(upgrade: &Upgrade, unit: &Unit, totals: &Totals) -> f64 {
    // 16-bit activations cost time, not bytes. Twice the time is held to be as bad as twice the
    // size.
    let mut slowdown = 0.0;
    if upgrade.change == Change::Int16Activations {
        slowdown = unit.time_of_16_bits / totals.time.max(1.0);
    }
    upgrade.gain / (1.0 + upgrade.bytes as f64 + slowdown * totals.weights as f64)
}

/// The nodes that are free to change, in units. Each goes with the latest layer before it.
fn group_by_layer<'a>(graph: &'a Graph, plan: &GraphPlan) -> Vec<Vec<&'a Node>> {
    let mut units: Vec<Vec<&Node>> = Vec::new();
    let mut unit_of = vec![None; graph.node_slots()];
    for id in graph.schedule() {
        let node = graph.node(id);
        let scheme = plan[id].scheme;
        let has_weights = weight_count(graph, node) > 0;
        let is_8_bit = scheme.int() == Some(IntType::Int8)
            || (has_weights && matches!(scheme, Scheme::Dynamic(_)));
        if !is_8_bit || plan[id].locked || node.outputs.is_empty() {
            continue;
        }
        let latest: Option<usize> = real_operands(graph, node)
            .filter_map(|(_, value)| unit_of[graph.producer(value)?.id.index()])
            .max();
        let unit = match latest {
            Some(unit) if !is_weighted(&node.op) && !has_weights => unit,
            _ => {
                units.push(Vec::new());
                units.len() - 1
            }
        };
        units[unit].push(node);
        unit_of[id.index()] = Some(unit);
    }
    units
}

/// The values that a unit rounds: its results, and the layer's operands that arrive in float.
fn rounded_values(graph: &Graph, quantized: &Graph, nodes: &[&Node]) -> Vec<(ValueId, Affine)> {
    let mut rounded = Vec::new();
    for node in nodes {
        for result in real_results(graph, node) {
            if let Some(params) = Affine::of(quantized.ty(result)) {
                rounded.push((result, params));
            }
        }
    }
    let layer = nodes[0];
    for (operand, value) in real_operands(graph, layer) {
        if graph.constant(value).is_none()
            && Affine::of(quantized.ty(value)).is_none()
            && let Some(converted) = quantized.node(layer.id).input(operand)
            && let Some(params) = Affine::of(quantized.ty(converted))
        {
            rounded.push((value, params));
        }
    }
    rounded
}
