//! The protocol between a runner and the agent in its sandbox. The agent itself is this package's binary.

pub mod protocol;
pub mod wire;
