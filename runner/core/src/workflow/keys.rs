//! Every key of the format, once: the reader refuses any other, and the schema is made from these.

pub(super) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub about: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    Texts,
    Variables,
    Scalars,
    Word(&'static [&'static str]),
    Flag,
    Timeout,
    Keys(&'static [Key]),
    Port,
    Triggers,
    Matrix,
    Services,
    Steps,
}

const fn key(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, about }
}

pub(super) const WORKFLOW: &[Key] = &[
    key("on", Shape::Triggers, "What starts the workflow. {} turns it off."),
    key(
        "matrix",
        Shape::Matrix,
        "Run once for each mix of these values, or each listed one. Only knotless-run knows this key.",
    ),
    key("image", Shape::Text, "The container image. Default: the runner's --default-image."),
    key("executor", Shape::Text, "The name of a machine size that the runner defines with --size."),
    key("runners", Shape::Texts, "The runners that may take it. Default: any."),
    key("env", Shape::Scalars, "Variables for every step, kept as typed."),
    key("secrets", Shape::Variables, "Secrets to set as variables, where they are granted."),
    key("cache", Shape::Texts, "Directories kept between runs, absolute or relative to the checkout."),
    key("checkout", Shape::Keys(CHECKOUT), "What the checkout holds. Only knotless-run knows this key."),
    key("services", Shape::Services, "Containers beside the steps, by name. Only knotless-run knows this key."),
    key("queue", Shape::Word(&["first"]), "A pull joins a batch only once this has passed at its head."),
    key("superseded", Shape::Word(&["cancel", "finish"]), "What happens to a run when a newer one is due."),
    key("after", Shape::Texts, "Workflows that must first pass for the same event and commit."),
    key("artifacts", Shape::Texts, "Files or directories kept after the run."),
    key("stop", Shape::Text, "Shell text run after the steps, whatever the outcome."),
    key("attach", Shape::Text, "Shell text that knotless-run attach runs, in place of a shell."),
    key("steps", Shape::Steps, "Run in order. The first failure ends the run."),
];

pub(super) const CHECKOUT: &[Key] = &[
    key("history", Shape::Word(&["auto", "full"]), "full sends every old file, however large the history is."),
    key("submodules", Shape::Flag, "Check out the submodules, nested ones too."),
    key("lfs", Shape::Flag, "Put the files of Git LFS in place of their pointers."),
];

pub(super) const SERVICE: &[Key] = &[
    key("image", Shape::Text, "The container image."),
    key("env", Shape::Scalars, "Its variables, kept as typed."),
    key("command", Shape::Texts, "In place of the image's CMD: a list of words, or one text that is split into words."),
    key("port", Shape::Port, "The first step waits until this TCP port takes connections."),
];

pub(super) const ON: &[Key] = &[
    key("push", Shape::Keys(PUSH), "Run when a ref moves."),
    key("pull", Shape::Keys(PULL), "Run for pulls and merge-queue batches."),
    key("asked", Shape::Keys(ASKED), "Run when a maintainer asks."),
    key(
        "schedule",
        Shape::Texts,
        "Run on the default branch at these times of cron, in UTC. Only knotless-run knows this key.",
    ),
];

const REFS: Key =
    key("refs", Shape::Texts, "Ref patterns, in which * crosses / and ! excludes. Default: every branch.");
const PATHS: Key =
    key("paths", Shape::Texts, "Run only when one of these files, directories or globs changed. ! excludes.");

pub(super) const PUSH: &[Key] = &[REFS, PATHS];
pub(super) const PULL: &[Key] = &[Key { name: "base", ..REFS }, PATHS];
pub(super) const ASKED: &[Key] = &[REFS];

pub(super) const STEP: &[Key] = &[
    key("name", Shape::Text, "Shown in logs. Default: the first line of run."),
    key("run", Shape::Text, "Shell text, run by sh -e, or by the program of its #! line."),
    key("timeout", Shape::Timeout, "Minutes, or a duration such as 90s. Default: 30."),
    key("on", Shape::Keys(STEP_ON), "Skip the step on other refs, and on pulls and batches."),
    key("env", Shape::Scalars, "Variables for this step, over the workflow's. Only knotless-run knows this key."),
    key("secrets", Shape::Variables, "Those of the workflow's secrets that the step gets. Default: all."),
    key("finish", Shape::Flag, "Once the step starts, a newer commit no longer cancels the run."),
    key("uses", Shape::Text, "A shared step. This runner cannot run one."),
    key("with", Shape::Scalars, "The inputs of a shared step."),
];

pub(super) const STEP_ON: &[Key] = &[Key { about: "Ref patterns, in which * crosses / and ! excludes.", ..REFS }];
