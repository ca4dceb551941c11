//! Lowers the cost of a [`Network`] by moves that each change the orders of many nodes at once.
//!
//! A move starts from a tensor that is wanted in two orders. One of them is spread as far through
//! the graph as it goes, which proposes a new order for every node on the way. A minimum cut then
//! picks the best subset of those nodes to accept it. This is the expansion move of Boykov, Veksler
//! and Zabih, "Fast approximate energy minimization via graph cuts" (2001). A move is made only if
//! it lowers the cost, so the result is never worse than the graph was.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tflc_ir::Graph;
use tflc_ir::min_cut::{Budget, Choices};

use super::axis_map::flatten_in_order;
use super::network::{Cost, Link, Need, Network, Tensor};

/// Real graphs settle in two or three rounds.
const MAX_ROUNDS: usize = 8;
/// This keeps the time linear in the size of the graph. Stopping early is safe.
const STEPS_PER_LINK: usize = 2000;

/// The proposed order of some nodes, by their positions in the network.
type Proposal = BTreeMap<usize, Vec<usize>>;

pub fn lower_cost(network: &mut Network, graph: &Graph) {
    let mut search = Search {
        budget: Budget::new(STEPS_PER_LINK.saturating_mul(network.links.len())),
        network,
        graph,
        tried: BTreeSet::new(),
    };
    for _ in 0..MAX_ROUNDS {
        if search.round() != Some(true) {
            break;
        }
    }
}

struct Search<'a> {
    network: &'a mut Network,
    graph: &'a Graph,
    /// The orders that this round has proposed to each node.
    tried: BTreeSet<(usize, Vec<usize>)>,
    budget: Budget,
}

/// A tensor's order on its way to one of the tensor's links.
struct Offer {
    link: usize,
    order: Vec<usize>,
}

/// Every method that gives `None` has run out of budget.
impl Search<'_> {
    /// Tries a move from every conflict, and tells whether any was made.
    fn round(&mut self) -> Option<bool> {
        self.tried.clear();
        let mut has_improved = false;
        for tensor in 0..self.network.tensors.len() {
            for order in self.conflicting_orders(tensor) {
                if self.is_worth_trying(tensor, &order)? {
                    let proposal = self.spread(tensor, order)?;
                    has_improved |= self.accept_best_part(proposal)?;
                }
            }
        }
        Some(has_improved)
    }

    /// The orders in which the tensor is wanted, if they cost anything.
    fn conflicting_orders(&self, tensor: usize) -> BTreeSet<Vec<usize>> {
        let tensor = &self.network.tensors[tensor];
        let mut orders = BTreeSet::new();
        let mut charges = BTreeSet::new();
        for &link in &tensor.links {
            let link = &self.network.links[link];
            let order = self.network.order_of(link);
            charges.extend(Charge::all_of(tensor, link, &order));
            orders.insert(order);
        }
        let transposes = charges.iter().filter(|charge| charge.is_transpose).count();
        if transposes <= 1 && charges.len() - transposes <= 1 {
            orders.clear();
        }
        orders
    }

    /// Whether the order is news to any node at the tensor.
    fn is_worth_trying(&mut self, tensor: usize, order: &[usize]) -> Option<bool> {
        let links = &self.network.tensors[tensor].links;
        self.budget.spend(links.len())?;
        let mut changes = links
            .iter()
            .filter_map(|&link| self.change_to_suit(link, order));
        Some(changes.any(|change| !self.tried.contains(&change)))
    }

    /// The link's node, and the new order in which it would want its tensor in `order`.
    ///
    /// Axes that `order` says nothing of keep their places.
    fn change_to_suit(&self, link: usize, order: &[usize]) -> Option<(usize, Vec<usize>)> {
        let link = &self.network.links[link];
        let node = &self.network.nodes[link.node?];
        let mut places = Vec::new();
        let mut moving = Vec::new();
        for (place, &axis) in node.order.iter().enumerate() {
            let first = link.axes[axis].first();
            if let Some(position) = order.iter().position(|other| Some(other) == first) {
                places.push(place);
                moving.push((position, axis));
            }
        }
        moving.sort_unstable();
        let mut new_order = node.order.clone();
        for (place, (_, axis)) in places.into_iter().zip(moving) {
            new_order[place] = axis;
        }

        // A reshape cannot follow an order that tears one of its groups apart.
        let tensor = &self.network.tensors[link.tensor];
        let wanted = flatten_in_order(&link.axes, &new_order);
        let suits = tensor.memory_order(&wanted) == tensor.memory_order(order);
        let is_possible = suits && node.map.freedom.allows(&new_order);
        (is_possible && new_order != node.order).then_some((link.node?, new_order))
    }

    /// Proposes orders to all the nodes that can follow `order` of one tensor, directly or not.
    fn spread(&mut self, start: usize, order: Vec<usize>) -> Option<Proposal> {
        let mut proposal = Proposal::new();
        let mut reached = BTreeSet::from([start]);
        let mut offers = VecDeque::new();
        self.offer(start, &order, &mut offers)?;
        while let Some(offer) = offers.pop_front() {
            let Some((node, new_order)) = self.change_to_suit(offer.link, &offer.order) else {
                continue;
            };
            if proposal.contains_key(&node) {
                continue;
            }
            for link in self.network.nodes[node].links.clone().into_iter().flatten() {
                let link = &self.network.links[link];
                if reached.insert(link.tensor) {
                    let order = flatten_in_order(&link.axes, &new_order);
                    self.offer(link.tensor, &order, &mut offers)?;
                }
            }
            self.tried.insert((node, new_order.clone()));
            proposal.insert(node, new_order);
        }
        Some(proposal)
    }

    /// An offer that settles only some of a node's axes waits, in case a complete one comes.
    fn offer(
        &mut self,
        tensor: usize,
        order: &[usize],
        offers: &mut VecDeque<Offer>,
    ) -> Option<()> {
        let links = &self.network.tensors[tensor].links;
        self.budget.spend(links.len())?;
        for &link in links {
            let offer = Offer {
                link,
                order: order.to_vec(),
            };
            let mut groups = self.network.links[link].axes.iter();
            if groups.all(|axes| axes.first().is_some_and(|axis| order.contains(axis))) {
                offers.push_front(offer);
            } else {
                offers.push_back(offer);
            }
        }
        Some(())
    }

    /// Changes the subset of the proposal's nodes that lowers the cost most, if there is one.
    fn accept_best_part(&mut self, proposal: Proposal) -> Option<bool> {
        let mut choices = Choices::new(proposal.len());
        let mut candidates = BTreeMap::new();
        let mut tensors = BTreeSet::new();
        for (choice, (&position, order)) in proposal.iter().enumerate() {
            let node = &self.network.nodes[position];
            choices.charge_if_any_stays(&[choice], node.own_cost(self.graph, &node.order));
            choices.charge_if_any_changes(&[choice], node.own_cost(self.graph, order));
            candidates.insert(position, Candidate { choice, order });
            let links = node.links.iter().flatten();
            tensors.extend(links.map(|&link| self.network.links[link].tensor));
        }
        for tensor in tensors {
            self.charge_for(&self.network.tensors[tensor], &candidates, &mut choices);
        }

        let changes = choices.cheapest(&mut self.budget)?;
        for ((node, order), &changes) in proposal.into_iter().zip(&changes) {
            if changes {
                self.network.nodes[node].order = order;
            }
        }
        Some(changes.contains(&true))
    }

    /// Charges for each order of the tensor, if any link ends up wanting it.
    ///
    /// An order that some links leave and others take up may be charged twice. That never happens
    /// to the present state, so a move that seems to lower the cost does lower it.
    fn charge_for(
        &self,
        tensor: &Tensor,
        candidates: &BTreeMap<usize, Candidate>,
        choices: &mut Choices,
    ) {
        let mut payers: BTreeMap<Charge, Payers> = BTreeMap::new();
        for &link in &tensor.links {
            let link = &self.network.links[link];
            let now = Charge::all_of(tensor, link, &self.network.order_of(link));
            let Some(candidate) = link.node.and_then(|node| candidates.get(&node)) else {
                for charge in now {
                    payers.entry(charge).or_default().is_certain = true;
                }
                continue;
            };
            let new_order = flatten_in_order(&link.axes, candidate.order);
            for (now, new) in now
                .into_iter()
                .zip(Charge::all_of(tensor, link, &new_order))
            {
                if now == new {
                    payers.entry(now).or_default().is_certain = true;
                } else {
                    payers
                        .entry(now)
                        .or_default()
                        .staying
                        .push(candidate.choice);
                    payers
                        .entry(new)
                        .or_default()
                        .changing
                        .push(candidate.choice);
                }
            }
        }
        for (charge, payers) in payers {
            if !payers.is_certain {
                choices.charge_if_any_stays(&payers.staying, charge.cost(tensor));
                choices.charge_if_any_changes(&payers.changing, charge.cost(tensor));
            }
        }
    }
}

struct Candidate<'a> {
    /// The node's number among the [`Choices`].
    choice: usize,
    order: &'a [usize],
}

/// A form of a tensor that is paid for once, however many links want it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Charge {
    /// Whether this is an order of the elements in memory. Otherwise it is a shape.
    is_transpose: bool,
    order: Vec<usize>,
}

impl Charge {
    fn all_of(tensor: &Tensor, link: &Link, order: &[usize]) -> Vec<Self> {
        let mut charges = Vec::new();
        if link.need != Need::Shape {
            charges.push(Self {
                is_transpose: true,
                order: tensor.memory_order(order),
            });
        }
        if link.need != Need::Elements {
            charges.push(Self {
                is_transpose: false,
                order: order.to_vec(),
            });
        }
        charges
    }

    fn cost(&self, tensor: &Tensor) -> Cost {
        if self.is_transpose {
            tensor.transpose_cost
        } else {
            tensor.reshape_cost
        }
    }
}

/// The choices that make a charge due.
#[derive(Default)]
struct Payers {
    is_certain: bool,
    staying: Vec<usize>,
    changing: Vec<usize>,
}
