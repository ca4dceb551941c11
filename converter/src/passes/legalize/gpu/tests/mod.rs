//! The tests of the GPU target.
//!
//! `verdicts` holds the rules and the rewrites against recordings of the real delegate. `rewrites`
//! has snapshots of the rewrites.

mod rewrites;
mod verdicts;
