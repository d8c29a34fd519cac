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
mod driver;
mod executor;
mod flag_values;
mod format;
mod git;
mod http;
mod mirror;
mod options;
mod private_json;
mod records;
mod report;
mod run;
mod secrets;
mod state;
mod status;
mod util;
mod wanted_artifacts;
mod web;

#[doc(hidden)]
pub use cli::main;
pub use driver::{Error, Summary, watch};
pub use executor::Executor;
pub use options::Options;
