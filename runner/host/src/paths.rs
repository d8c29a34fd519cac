//! Where an installed host keeps things.

pub const ETC: &str = "/etc/knotless";
/// The units' `EnvironmentFile`.
pub const ENV_FILE: &str = "/etc/knotless/env";
/// The scoped kubeconfig that `knotless-refresh` writes and the runner reads.
pub const TENANT_KUBECONFIG: &str = "/etc/knotless/tenant.kubeconfig";
/// For root alone: the runner never reads it.
pub const ADMIN_KUBECONFIG: &str = "/etc/knotless/admin.kubeconfig";
pub const RUN_SECRETS: &str = "/etc/knotless/run-secrets.json";
pub const HOSTS: &str = "/etc/knotless/hosts.json";
/// Names the commit that is installed.
pub const RELEASE: &str = "/etc/knotless/release";
pub const STATE_DIR: &str = "/var/lib/knotless";
pub const DEFAULT_NAMESPACE: &str = "knotless-runs";
