//! Finds the cheapest answers to many yes-or-no choices, as a minimum cut of a flow network.
//!
//! Each choice is a vertex, which is on the source's side if it changes and on the sink's side if
//! it stays. The maximum flow is found by Dinic's algorithm, with no recursion.

use std::collections::VecDeque;

pub type Cost = u128;

const SOURCE: usize = 0;
const SINK: usize = 1;
const FIRST_CHOICE: usize = 2;
const UNLIMITED: Cost = Cost::MAX / 2;
const UNREACHED: usize = usize::MAX;

/// The number of steps that a search may still take.
pub struct Budget(usize);

impl Budget {
    pub fn new(steps: usize) -> Self {
        Self(steps)
    }

    pub fn spend(&mut self, steps: usize) -> Option<()> {
        self.0 = self.0.checked_sub(steps)?;
        Some(())
    }
}

pub struct Choices {
    count: usize,
    /// Edge `i ^ 1` is the reverse of edge `i`.
    edges: Vec<Edge>,
    /// The edges that leave each vertex.
    outgoing: Vec<Vec<usize>>,
}

struct Edge {
    to: usize,
    /// The capacity that the flow has not used yet.
    capacity: Cost,
}

impl Choices {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            edges: Vec::new(),
            outgoing: vec![Vec::new(); FIRST_CHOICE + count],
        }
    }

    pub fn charge_if_any_stays(&mut self, choices: &[usize], cost: Cost) {
        if cost == 0 || choices.is_empty() {
            return;
        }
        let hub = self.add_vertex();
        self.add_edge(SOURCE, hub, cost);
        for choice in choices {
            self.add_edge(hub, FIRST_CHOICE + choice, UNLIMITED);
        }
    }

    pub fn charge_if_any_changes(&mut self, choices: &[usize], cost: Cost) {
        if cost == 0 || choices.is_empty() {
            return;
        }
        let hub = self.add_vertex();
        self.add_edge(hub, SINK, cost);
        for choice in choices {
            self.add_edge(FIRST_CHOICE + choice, hub, UNLIMITED);
        }
    }

    /// Tells for each choice whether it changes. Of equally cheap answers, this changes the least.
    pub fn cheapest(mut self, budget: &mut Budget) -> Option<Vec<bool>> {
        loop {
            budget.spend(self.edges.len())?;
            let levels = self.distances_from_source();
            if levels[SINK] == UNREACHED {
                let choices = &levels[FIRST_CHOICE..][..self.count];
                return Some(choices.iter().map(|&level| level != UNREACHED).collect());
            }
            self.saturate_shortest_paths(&levels, budget)?;
        }
    }

    fn add_vertex(&mut self) -> usize {
        self.outgoing.push(Vec::new());
        self.outgoing.len() - 1
    }

    fn add_edge(&mut self, from: usize, to: usize, capacity: Cost) {
        self.outgoing[from].push(self.edges.len());
        self.edges.push(Edge { to, capacity });
        self.outgoing[to].push(self.edges.len());
        self.edges.push(Edge {
            to: from,
            capacity: 0,
        });
    }

    fn distances_from_source(&self) -> Vec<usize> {
        let mut levels = vec![UNREACHED; self.outgoing.len()];
        levels[SOURCE] = 0;
        let mut queue = VecDeque::from([SOURCE]);
        while let Some(vertex) = queue.pop_front() {
            for &edge in &self.outgoing[vertex] {
                let edge = &self.edges[edge];
                if edge.capacity > 0 && levels[edge.to] == UNREACHED {
                    levels[edge.to] = levels[vertex] + 1;
                    queue.push_back(edge.to);
                }
            }
        }
        levels
    }

    fn saturate_shortest_paths(&mut self, levels: &[usize], budget: &mut Budget) -> Option<()> {
        // The edges of a vertex before this position lead nowhere.
        let mut next_edge = vec![0; self.outgoing.len()];
        let mut path: Vec<usize> = Vec::new();
        loop {
            let vertex = path.last().map_or(SOURCE, |&edge| self.edges[edge].to);
            if vertex == SINK {
                budget.spend(path.len())?;
                self.saturate(&path);
                path.clear();
            } else if let Some(&edge) = self.outgoing[vertex].get(next_edge[vertex]) {
                let Edge { to, capacity } = self.edges[edge];
                if capacity > 0 && levels[to] == levels[vertex] + 1 {
                    path.push(edge);
                } else {
                    next_edge[vertex] += 1;
                }
            } else if let Some(dead_end) = path.pop() {
                next_edge[self.edges[dead_end ^ 1].to] += 1;
            } else {
                return Some(());
            }
        }
    }

    fn saturate(&mut self, path: &[usize]) {
        let capacities = path.iter().map(|&edge| self.edges[edge].capacity);
        let flow = capacities.min().unwrap_or(0);
        for &edge in path {
            self.edges[edge].capacity -= flow;
            self.edges[edge ^ 1].capacity += flow;
        }
    }
}
