//! All that the refresher asks of the API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::serde::de::DeserializeOwned;
use knotless_host::kubeconfig::{self, Loaded, ServerClock};
use knotless_host::permissions::{FOR_SERVICES, NEEDED, Permission};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use secrecy::SecretString;
use serde_json::{Value, from_value, json};

/// The name of the service account, its Role and their binding.
pub const ACCOUNT: &str = "knotless-run";

/// The client has no read timeout of its own.
const DEADLINE: Duration = Duration::from_secs(20);

/// One namespace, seen with one credential.
pub struct Cluster {
    client: Client,
    namespace: String,
}

pub struct Token {
    pub secret: SecretString,
    pub expires: Timestamp,
}

impl Cluster {
    pub fn new(credential: &Loaded, namespace: &str, clock: &ServerClock) -> Result<Self> {
        Ok(Self { client: kubeconfig::client(credential.config.clone(), clock)?, namespace: namespace.to_owned() })
    }

    /// Makes the namespace, the account, the Role and their binding. A Role that was changed is put back.
    pub async fn ensure_account(&self) -> Result<()> {
        self.ensure_namespace().await?;
        self.apply::<ServiceAccount>(json!({"automountServiceAccountToken": false})).await?;
        let rule =
            |need: &Permission| json!({"apiGroups": [need.group], "resources": [need.resource], "verbs": need.verbs});
        let role = |more: Option<_>| json!({"rules": NEEDED.iter().chain(more).map(rule).collect::<Vec<_>>()});
        // Nobody can grant what they do not hold, and that must not cost the runner its token.
        if let Err(refusal) = self.apply::<Role>(role(Some(&FOR_SERVICES))).await {
            ensure!(refusal.to_string().contains("forbidden"), refusal);
            self.apply::<Role>(role(None)).await?;
            tracing::warn!("the runner may not read its services' output ({}): {refusal:#}", FOR_SERVICES.resource);
        }
        self.apply::<RoleBinding>(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": ACCOUNT},
            "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": self.namespace}],
        }))
        .await
    }

    pub async fn request_token(&self, ttl: Duration) -> Result<Token> {
        let request: TokenRequest = from_value(json!({"spec": {"audiences": [], "expirationSeconds": ttl.as_secs()}}))?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), &self.namespace);
        let answer =
            call("requesting a token", accounts.create_token_request(ACCOUNT, &PostParams::default(), &request))
                .await?;
        let status = answer.status.context("the server answered the token request with no token")?;
        Ok(Token { secret: status.token.into(), expires: status.expiration_timestamp.0 })
    }

    /// Makes one real request, and asks the server about every permission that the runner needs.
    pub async fn prove_access(&self) -> Result<()> {
        let jobs = Api::<Job>::namespaced(self.client.clone(), &self.namespace);
        call("listing Jobs", jobs.list_metadata(&ListParams::default().limit(1))).await?;
        let each = NEEDED.iter().flat_map(|need| need.verbs.iter().map(move |verb| self.prove(need, verb)));
        try_join_all(each).await.map(drop)
    }

    async fn prove(&self, need: &Permission, verb: &str) -> Result<()> {
        let (resource, subresource) = need.parts();
        let review: SelfSubjectAccessReview = from_value(json!({"spec": {"resourceAttributes": {
            "namespace": self.namespace, "group": need.group, "resource": resource, "subresource": subresource, "verb": verb,
        }}}))?;
        let answer =
            call("reviewing its access", Api::all(self.client.clone()).create(&PostParams::default(), &review)).await?;
        ensure!(answer.status.is_some_and(|status| status.allowed), "it may not {verb} {}", need.resource);
        Ok(())
    }

    /// An existing namespace is left as it is: it may be shared, and its labels are the operator's.
    async fn ensure_namespace(&self) -> Result<()> {
        let (name, namespaces) = (&self.namespace, Api::<Namespace>::all(self.client.clone()));
        let wanted: Namespace = from_value(json!({"metadata": metadata(name)}))?;
        let ensure = async {
            let found = match namespaces.get_opt(name).await {
                Ok(None) => namespaces.create(&PostParams::default(), &wanted).await.map(Some),
                // An admin of this one namespace may not be allowed to read it.
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
                other => other,
            };
            // Another refresher made it first.
            if matches!(&found, Err(kube::Error::Api(status)) if status.code == 409) { Ok(None) } else { found }
        };
        let found = call(&format!("ensuring the namespace {name}"), ensure).await?;
        if found.is_some_and(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
            bail!("the namespace {name} is being deleted; run this again once it has gone");
        }
        Ok(())
    }

    async fn apply<K>(&self, mut object: Value) -> Result<()>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
        K: Clone + DeserializeOwned + std::fmt::Debug,
    {
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        object["metadata"] = metadata(ACCOUNT);
        let (api, ours) =
            (Api::<K>::namespaced(self.client.clone(), &self.namespace), PatchParams::apply(crate::NAME).force());
        let doing = format!("ensuring the {} {}/{ACCOUNT}", K::kind(&()), self.namespace);
        call(&doing, api.patch(ACCOUNT, &ours, &Patch::Apply(object))).await.map(drop)
    }
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {"app.kubernetes.io/managed-by": crate::NAME}})
}

async fn call<T>(doing: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(answer) => answer.map_err(|error| anyhow!("{doing}: {}", kubeconfig::describe(&error))),
        Err(_) => bail!("{doing}: the API server gave no answer in {}s", DEADLINE.as_secs()),
    }
}
