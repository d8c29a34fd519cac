//! Which source this binary was built from.

/// Such as `0.1.0 (COMMIT)`, or `0.1.0 (COMMIT, dirty)` where a tracked file differed from that commit.
/// In a debug build, tests and docs do not count.
/// Built outside a repository, the commit is `$KNOTLESS_COMMIT`, or else `unknown`.
pub const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION"), " (", env!("KNOTLESS_BUILT_COMMIT"), env!("KNOTLESS_BUILT_DIRT"), ")");
