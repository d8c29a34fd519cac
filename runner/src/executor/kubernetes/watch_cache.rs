//! One watch each for pods, Jobs and events, shared by all runs, and only while there are any.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

use super::access::is_rejection;
use super::diagnosis::{self, PodState, PodView};
use super::{Cluster, backoff, manifest};

/// The runs that last or wait to be resumed, by the name of their Job.
#[derive(Default)]
pub struct WatchCache(watch::Sender<HashMap<String, watch::Sender<RunView>>>);

/// The latest that the cluster has said of one run.
#[derive(Clone, Default, PartialEq)]
pub struct RunView {
    pub pod: Option<PodView>,
    pub pod_is_gone: bool,
    /// As [`diagnosis::is_past_waiting_for`] has it.
    pub policy_may_go: bool,
    pub job: JobState,
    /// Why the Job could not make its pod. Only its events tell.
    pub refusal: Option<String>,
    /// Why there may be news that we lack.
    pub watch_error: Option<String>,
    /// Why the last try to reach its running container failed.
    pub attach_error: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum JobState {
    #[default]
    Unseen,
    Present,
    PastDeadline,
    Gone,
}

impl WatchCache {
    /// What is known of a run that has entered before is kept.
    pub fn enter(&self, name: &str) -> watch::Sender<RunView> {
        let mut view = watch::Sender::default();
        self.0.send_modify(|runs| view = runs.entry(name.to_owned()).or_default().clone());
        view
    }

    pub fn leave(&self, name: &str) {
        self.0.send_modify(|runs| drop(runs.remove(name)));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.borrow().contains_key(name)
    }

    /// Whether a pod of another of our runs takes up room on a node.
    pub fn others_are_scheduled(&self, name: &str) -> bool {
        let holds = |view: &RunView| !view.pod_is_gone && view.pod.as_ref().is_some_and(|pod| pod.node.is_some());
        self.0.borrow().iter().any(|(other, view)| other != name && holds(&view.borrow()))
    }

    fn update(&self, concerns: impl Fn(&str) -> bool, change: impl Fn(&mut RunView)) {
        for (_, view) in self.0.borrow().iter().filter(|(name, _)| concerns(name)) {
            view.send_if_modified(|view| {
                let before = view.clone();
                change(view);
                *view != before
            });
        }
    }
}

/// A kind of object that tells something of a run.
pub trait WatchedKind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static
{
    fn run(&self) -> Option<&String> {
        self.labels().get(manifest::RUN)
    }
    fn present(&self, view: &mut RunView);
    fn absent(view: &mut RunView);
}

impl WatchedKind for Pod {
    fn present(&self, view: &mut RunView) {
        let pod = diagnosis::view(self);
        if view.pod.as_ref().is_none_or(|old| old.name == pod.name) {
            view.policy_may_go = diagnosis::is_past_waiting_for(self);
        }
        // The first cause stands: a pod that is evicted is then deleted.
        if view.pod.as_ref().is_none_or(|old| old.name == pod.name && !matches!(old.state, PodState::Broken(_))) {
            view.pod = Some(pod);
        }
    }

    fn absent(view: &mut RunView) {
        view.pod_is_gone = view.pod.is_some();
    }
}

impl WatchedKind for Job {
    fn present(&self, view: &mut RunView) {
        let mut conditions = self.status.iter().flat_map(|status| status.conditions.iter().flatten());
        view.job = if conditions.any(|condition| condition.reason.as_deref() == Some("DeadlineExceeded")) {
            JobState::PastDeadline
        } else if self.metadata.deletion_timestamp.is_some() {
            JobState::Gone
        } else {
            JobState::Present
        };
    }

    fn absent(view: &mut RunView) {
        if view.job == JobState::Present {
            view.job = JobState::Gone;
        }
    }
}

impl WatchedKind for Event {
    fn run(&self) -> Option<&String> {
        self.involved_object.name.as_ref()
    }

    fn present(&self, view: &mut RunView) {
        view.refusal = self.message.as_ref().map(|message| message.trim_start_matches("Error creating: ").to_owned());
    }

    fn absent(_: &mut RunView) {}
}

impl Cluster {
    pub(super) async fn keep_watch(&self) {
        // Short, since a watch that a proxy has silently dropped is noticed only when it should have ended.
        let config = watcher::Config::default().timeout(50);
        let ours = config.clone().labels(&format!("{}={}", manifest::INSTANCE, self.config.instance));
        let refusals = config.fields("reason=FailedCreate,involvedObject.kind=Job");

        let mut runs = self.watch_cache.0.subscribe();
        while runs.wait_for(|runs| !runs.is_empty()).await.is_ok() {
            tokio::select! {
                () = self.follow::<Pod>(&ours) => {}
                () = self.follow::<Job>(&ours) => {}
                () = self.follow::<Event>(&refusals) => {}
                _ = runs.wait_for(HashMap::is_empty) => {}
            }
        }
    }

    async fn follow<K: WatchedKind>(&self, config: &watcher::Config) {
        let mut credentials = self.access.subscribe();
        let mut backoff = backoff(Duration::from_secs(3));
        loop {
            let used = credentials.borrow_and_update().clone();
            if !self.access.is_rejected() {
                let api = Api::<K>::namespaced(used.client.clone(), &self.namespace);
                let error = tokio::select! {
                    error = self.relay(api, config) => error,
                    _ = credentials.changed() => continue,
                };
                match error {
                    Some(error) if is_rejection(&error) => self.access.reject(&used).await,
                    Some(error) => {
                        let why =
                            format!("cannot watch {}: {}", K::plural(&()), knotless_host::kubeconfig::describe(&error));
                        self.watch_cache.update(|_| true, |view| view.watch_error = Some(why.clone()));
                    }
                    None => {}
                }
            }
            sleep(backoff.next_pause()).await;
        }
    }

    /// Passes on what one watch sees, until it fails.
    async fn relay<K: WatchedKind>(&self, api: Api<K>, config: &watcher::Config) -> Option<kube::Error> {
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        let mut events = std::pin::pin!(watcher(api, config.clone()));
        let mut listed = HashSet::new();
        loop {
            let watch_cache = &self.watch_cache;
            let about = |object: &K, change: &dyn Fn(&mut RunView)| {
                watch_cache.update(|name| object.run().is_some_and(|run| run == name), change);
            };
            match events.next().await? {
                Err(InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error)) => return Some(error),
                Err(_) => return None,
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(object)) => {
                    listed.extend(object.run().cloned());
                    about(&object, &|view| object.present(view));
                }
                Ok(watcher::Event::InitDone) => {
                    watch_cache.update(|name| !listed.contains(name), K::absent);
                    watch_cache.update(|_| true, |view| view.watch_error = None);
                }
                Ok(watcher::Event::Apply(object)) => about(&object, &|view| object.present(view)),
                Ok(watcher::Event::Delete(object)) => about(&object, &|view| {
                    object.present(view);
                    K::absent(view);
                }),
            }
        }
    }
}
