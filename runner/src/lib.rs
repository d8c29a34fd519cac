//! Continuous integration and a merge queue for a git repository, run as Kubernetes Jobs.
//!
//! The product is the `knotless-run` command. This library offers its main job, [`watch`], and no more.
//!
//! ```no_run
//! use knotless_run::{Executor, Options};
//!
//! # async fn example() -> Result<(), knotless_run::Error> {
//! let options = Options::new(Executor::Kubernetes).repository("ssh://git@example.org/app.git").once();
//! let summary = knotless_run::watch(options).await?;
//! assert!(summary.passed());
//! # Ok(())
//! # }
//! ```

mod ansi;
mod awake;
mod cli;
mod disk;
mod executor;
mod flag_values;
mod forge;
mod format;
mod git;
mod mirror;
mod options;
mod run;
mod secrets;
mod state;
mod util;
mod watch;
mod web;

#[doc(hidden)]
pub use cli::main;
pub use executor::Executor;
pub use options::Options;
pub use watch::{Error, Summary, watch};
