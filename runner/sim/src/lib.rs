//! The product's own engine and stored formats, against a model of the remote, the disks, the sandboxes and the clocks.
//!
//! A [`World`] is driven by a test, or by a seed through [`simulate`]. Either way its checker watches all that happens.

mod checker;
mod git;
mod machine;
mod people;
mod records;
mod remote;
mod script;
mod seed;
mod world;

pub use checker::{Deploy, Totals};
pub use machine::{Flags, Listeners, Room, Told};
pub use people::{PullState, Signer};
pub use remote::{Lane, PushFault};
pub use seed::{Report, simulate};
pub use world::World;
