//! All that the runner may do in its namespace. The refresher grants it, and `doctor` checks it.

pub const NEEDED: &[Permission] = &[
    Permission { group: "batch", resource: "jobs", verbs: &["create", "get", "list", "watch", "patch", "delete"] },
    Permission { group: "", resource: "pods", verbs: &["get", "list", "watch", "delete"] },
    // A WebSocket exec is a GET and a SPDY one a POST, and newer servers ask for both verbs.
    Permission { group: "", resource: "pods/exec", verbs: &["get", "create"] },
    Permission { group: "networking.k8s.io", resource: "networkpolicies", verbs: &["create", "list", "delete"] },
    Permission { group: "", resource: "events", verbs: &["list", "watch"] },
];

/// Runs go on without it, and a failed one's log then lacks its services' output.
pub const FOR_SERVICES: Permission = Permission { group: "", resource: "pods/log", verbs: &["get"] };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    /// Empty for the core group.
    pub group: &'static str,
    /// As a Role writes it, with any subresource after a slash.
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
}

impl Permission {
    /// The resource and subresource apart, as an access review wants them.
    pub fn parts(&self) -> (&'static str, Option<&'static str>) {
        self.resource.split_once('/').map_or((self.resource, None), |(resource, sub)| (resource, Some(sub)))
    }
}
