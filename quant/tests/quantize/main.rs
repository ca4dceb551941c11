//! Quantizes small graphs that are built by hand or at random.
//!
//! The tests in `testdata/oracle` run more models, in LiteRT itself.

mod accuracy;
mod cache;
mod holdout;
mod latency;
mod model;
mod random;
mod recipes;
mod self_check;
mod snapshots;
mod statistics;
mod transformers;
mod weights;
