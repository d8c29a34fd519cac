//! Listing objects without kubectl, which takes longer to start than most lists take.

use std::path::Path;

use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub struct Api {
    client: kube::Client,
    runtime: Runtime,
}

impl Api {
    /// Errors are left out of its panics, since they can quote the file.
    pub fn new(kubeconfig: &Path, is_local: bool) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).ok()?;
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.ok()?;
            config.proxy_url.take_if(|_| is_local);
            kube::Client::try_from(config).ok()
        });
        Self { client: client.expect("the admin's kubeconfig can be used"), runtime }
    }

    /// `kind` is the plural, as in the API's paths.
    #[track_caller]
    pub fn list(&self, namespace: &str, kind: &str) -> Vec<Value> {
        let group = match kind {
            "jobs" => "apis/batch",
            "networkpolicies" => "apis/networking.k8s.io",
            _ => "api",
        };
        let request = kube::core::Request::new(format!("/{group}/v1/namespaces/{namespace}/{kind}"));
        let listed = self.runtime.block_on(self.client.request::<Value>(request.list(&ListParams::default()).unwrap()));
        serde_json::from_value(listed.unwrap()["items"].take()).unwrap()
    }
}
