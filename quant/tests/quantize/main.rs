//! Quantizes small graphs that are built by hand or at random. LiteRT judges more in testdata/oracle.

mod model;
mod random;
mod recipes;
mod statistics;
mod weights;
