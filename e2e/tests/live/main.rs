//! The live proofs: one binary, so that they share one cluster and one link, with a module for each topic.

mod harness;
mod refresh;
