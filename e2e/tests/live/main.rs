//! The live proofs: one binary, so that they share one cluster and one link, with a module for each topic.

mod checkout;
mod deployment;
mod docker;
mod doctor;
mod failures_running;
mod failures_starting;
mod harness;
mod images;
mod jobs;
mod killed;
mod logs;
mod pod_spec;
mod refresh;
mod remote;
mod signals;
mod startup;
mod support;
mod tokens;
mod transport;
mod trying;
mod watching;
mod whole_cluster;
