//! The NetworkPolicy: what it says, that no step starts before it binds, and that it outlasts its pod.
//!
//! No test cluster has an enforcer, so a firewall rule in a test's own node plays one.

use e2e::{Node, PASSES, World, cluster, lab, one_step, wait_until};
use serde_json::{Value, json};

use crate::granting::passed;
use crate::support::{ends, held, name_of, passes, pushed};

const BIND: &str = "-A FORWARD -j DROP";
const REACH: &str =
    "nc -w 2 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT -e true 2>/dev/null && echo open || echo closed";

/// Binds the policy only once the run has been ready for it.
fn is_waited_for(world: &World, node: &Node, commit: &str) {
    world.wait_for_status(commit, "ci", "running", &["network policy to bind"]);

    node.firewall(BIND);

    assert_eq!(passed(world, commit, "ci").lacks("not seen to bind").step_lines(), ["closed"]);
}

#[test]
fn a_required_policy_that_binds_late_holds_back_the_first_step() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node_with_no_enforcer());

    let (_runner, commit) = pushed(&world, &one_step(REACH), &[&node.flags()[..], &["--require-policy"]].concat());

    is_waited_for(&world, &node, &commit);
    world.assert_nothing_left();
}

#[test]
fn where_a_policy_has_bound_before_one_that_binds_late_holds_back_the_first_step() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node_with_no_enforcer());
    node.firewall(BIND);
    let (_runner, first) = pushed(&world, &one_step(REACH), &node.flags());
    assert_eq!(passed(&world, &first, "ci").step_lines(), ["closed"]);
    node.firewall("-F FORWARD");

    is_waited_for(&world, &node, &world.push("main", []));
    world.assert_nothing_left();
}

#[test]
fn a_policy_that_never_binds_is_warned_of_once_and_by_doctor_and_each_log_says_so() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node_with_no_enforcer());
    let (runner, first) = pushed(&world, &one_step(REACH), &node.flags());
    assert_eq!(passed(&world, &first, "ci").says(&["not seen to bind"]).step_lines(), ["open"]);

    passed(&world, &world.push("main", []), "ci").says(&["not seen to bind"]);

    assert_eq!(runner.stop().lines_with(&["WARN", "policy", "no longer wait"]), 1);
    let told = world.doctor(&node.flags()).exits(0).stdout;
    assert_eq!(told.says(&["--require-policy"]).lines_with(&["warn", "network policy"]), 1, "{told}");
    world.assert_nothing_left();
}

#[test]
fn a_required_policy_that_never_binds_is_an_error_and_nothing_of_the_workflow_runs() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node_with_no_enforcer());
    let workflow = format!("stop: echo stopped\n{PASSES}");

    let (mut runner, commit) = pushed(&world, &workflow, &[&node.flags()[..], &["--require-policy"]].concat());

    ends(&world, &mut runner, &commit, "error", &["not seen to bind", "--require-policy"]);
    assert!(world.log(&commit, "ci").step_lines().is_empty());
}

#[test]
fn the_policy_stays_until_its_pod_has_stopped_or_its_node_is_lost() {
    let Some(lab) = lab() else { return };
    let (world, node) = (World::on_kubernetes(), lab.own_node());
    let proxy = world.behind_proxy();
    let (_runner, commit) = held(&world, &node.flags());
    let is_ready = || {
        let status = r#"jsonpath={.status.conditions[?(@.type=="Ready")].status}"#;
        cluster().kubectl(&["get", "node", &node.name(), "-o", status]).read() == "True"
    };

    // It hears of no deletion now, and tells of no container's end. Nor can its runtime be asked.
    node.firewall("-A OUTPUT -p tcp --dport 16443 -j DROP");
    proxy.hold_execs();
    world.open_gate();

    world.result(&commit, "ci").passed();
    wait_until("the policy to go", || world.namespace().list("networkpolicies").is_empty());
    assert!(!is_ready(), "the policy went while its pod may have run");
    world.assert_nothing_left();
}

fn a_conflict_is_tried_again(kind: &str) {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let mut runner = world.start(&[]);
    proxy.refuse_with_conflict(kind);
    let commit = world.push_workflow("ci", PASSES);
    wait_until("a second try", || proxy.count(&["POST", kind]) >= 2);
    assert!(world.namespace().list("pods").is_empty());

    proxy.stop_refusing();

    ends(&world, &mut runner, &commit, "success", &["passed"]);
}

#[test]
fn a_quotas_conflict_is_not_taken_for_a_policy_that_is_there() {
    a_conflict_is_tried_again("/networkpolicies");
}

#[test]
fn a_quotas_conflict_is_not_taken_for_a_job_that_is_there() {
    a_conflict_is_tried_again("/jobs");
}

#[test]
fn the_policy_belongs_to_the_job_selects_its_pod_and_lets_nothing_in() {
    let world = World::on_kubernetes();
    let (_runner, _) = held(&world, &[]);

    let [job, pod, policy] = ["jobs", "pods", "networkpolicies"].map(|kind| world.namespace().wait_for(kind));

    assert_eq!(policy["metadata"]["ownerReferences"][0]["uid"], job["metadata"]["uid"]);
    let selector = policy["spec"]["podSelector"]["matchLabels"].as_object().unwrap();
    assert!(selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value), "{}", name_of(&pod));
    assert!(selector.values().any(|value| value != "knotless-run"), "it would select every run's pod");
    assert_eq!(policy["spec"]["policyTypes"], json!(["Ingress", "Egress"]));
    assert!(policy["spec"]["ingress"].is_null());
}

#[test]
fn the_policy_lets_out_only_dns_public_addresses_and_what_the_operator_allows() {
    let world = World::on_kubernetes();
    let (_runner, _) = held(&world, &["--allow-egress", "10.9.8.0/24"]);

    let policy = world.namespace().wait_for("networkpolicies");

    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (dns, open): (Vec<_>, Vec<_>) =
        list(&policy["spec"]["egress"]).into_iter().partition(|rule| rule["ports"].is_array());
    let both = |port: u16| json!([{"protocol": "UDP", "port": port}, {"protocol": "TCP", "port": port}]);
    let openshift = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "openshift-dns"}}}]);
    assert_eq!(dns, [json!({"ports": both(53)}), json!({"ports": both(5353), "to": openshift})]);
    assert!(open.iter().all(|rule| list(&rule["to"]).len() == 1), "each range needs a rule of its own: {open:?}");
    let blocks: Vec<_> = open.iter().flat_map(|rule| list(&rule["to"])).map(|peer| peer["ipBlock"].clone()).collect();
    assert!(blocks.contains(&json!({"cidr": "10.9.8.0/24"})), "{blocks:?}");
    let excepted = list(&blocks.iter().find(|block| block["cidr"] == "0.0.0.0/0").unwrap()["except"]);
    for private in
        ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "100.64.0.0/10", "168.63.129.16/32"]
    {
        assert!(excepted.contains(&json!(private)), "{private} is reachable");
    }
}

#[test]
fn no_pod_exists_before_its_policy() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();

    passes(&world, PASSES, &[]);

    let (audit, namespace) = (lab.audit_log(), format!("/namespaces/{}/", world.namespace().name));
    let ours: Vec<Value> =
        audit.lines().filter(|line| line.contains(&namespace)).flat_map(serde_json::from_str).collect();
    let made = |resource: &str| {
        ours.iter().position(|event| event["verb"] == "create" && event["objectRef"]["resource"] == resource).unwrap()
    };
    // A policy can name its owner only once the Job exists, so the Job must wait for it.
    assert_eq!(ours[made("jobs")]["requestObject"]["spec"]["parallelism"], 0);
    let let_go = ours.iter().position(|event| event["verb"] == "patch" && event["objectRef"]["resource"] == "jobs");
    assert!(Some(made("networkpolicies")) < let_go);
}
