//! What the two sides say to each other. The agent carries out commands one at a time, in order.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Changes with any change to this file or to the frames. A runner also meets older agents, given by `--agent` or
/// left by the build before it, so a new message goes at the end of its enum, and a new field at the end of its message.
pub const VERSION: u32 = 4;
/// From TERM to KILL, for a step that is timed out or cancelled.
pub const GRACE: Duration = Duration::from_secs(10);
/// On one whole cache.
pub const MAX_LAYERS: usize = 32;
/// Of a request to `origin`: room for some 120,000 objects.
pub const MAX_GIT_REQUEST: usize = 6 << 20;
pub const TOO_MANY_OBJECTS: &str = "that is too many objects for one fetch; use `checkout: {history: full}`";

/// From the runner to the agent. Not `Debug`: a step holds secrets.
#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Only the first counts.
    Prepare(Setup),
    /// Followed by the archive's chunks and an [`Command::End`]; answered by [`Event::Unpacked`].
    Unpack(Inbound),
    Chunk(#[serde(with = "serde_bytes")] Vec<u8>),
    End,
    /// May be sent ahead. Once a step has not passed, later ones are dropped without an answer.
    Run(Step),
    /// Ends the running step, and is answered in its turn by [`Event::Halted`].
    Cancel,
    /// Answered by chunks and an [`Event::Packed`]. The agent gives up past `limit` bytes.
    Pack {
        what: Outbound,
        limit: u64,
    },
    /// Answered by [`Event::Bye`] once no process of the run is left.
    Exit,
    /// From a runner that has started anew. It overtakes the commands that have not begun, which are dropped, and
    /// ends a transfer. A step goes on. Answered by [`Event::Resumed`] with the same number.
    Resume(u64),
    /// Connect to the cluster's API service, beside all else, until that fails. Answered by [`Event::Fenced`] if it does.
    Probe,
    /// A piece of the answer to an [`Event::Asked`]. It overtakes other commands, as does the answer's end.
    Answer {
        id: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Answered {
        id: u64,
    },
    /// Wait a moment for any of these ports of the sandbox's loopback to take a connection. Answered by [`Event::Open`].
    AwaitPorts(Vec<u16>),
}

/// From the agent to the runner, which must not trust it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A line for the log.
    Note(String),
    Unpacked(Result<(), String>),
    Started(u32),
    Output(#[serde(with = "serde_bytes")] Vec<u8>),
    Exited(Exit),
    Halted,
    Chunk(#[serde(with = "serde_bytes")] Vec<u8>),
    Packed(Packed),
    /// The agent cannot go on, through no fault of a step's.
    Fault(String),
    Bye,
    /// Of the earlier commands, nothing more is to come but the running step's output and end.
    Resumed {
        number: u64,
        /// A cancel has come, so only a step with `always` will start.
        is_cancelled: bool,
    },
    /// So many bytes of output are missing here, since no runner was there to take them.
    Dropped(u64),
    /// A connection that the network policy closes has failed. It may come at any time after a [`Command::Probe`].
    Fenced,
    /// A piece of the body of the [`Event::Asked`] that follows.
    Asking {
        id: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// A step's git asks `origin`. It replaces any earlier question, and is asked anew after a [`Command::Resume`].
    Asked {
        id: u64,
        request: GitRequest,
    },
    /// Nobody waits for that answer any more.
    Withdrawn,
    /// The awaited ports that have taken a connection, which may be none.
    Open(Vec<u16>),
}

/// One request of git's smart HTTP protocol, to `git-upload-pack`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitRequest {
    /// The first of a fetch, which has no body.
    pub is_opening: bool,
    pub is_version_2: bool,
    pub is_gzipped: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Setup {
    pub env: Vec<(String, String)>,
    pub cache: Vec<String>,
    pub artifacts: Vec<String>,
    /// When set, earlier workflows' artifacts are served on loopback to whoever shows this token.
    pub artifacts_token: Option<String>,
    /// A silent runner may be gone for minutes, so a step's output is dropped rather than the step held up.
    pub may_be_resumed: bool,
    /// The path of `origin`'s address on loopback. Others on the machine must not be able to guess it.
    pub origin_path: String,
    /// What somebody who attaches runs, in place of a shell.
    pub attach: Option<String>,
}

/// Each is a tar archive compressed with zstd. A cache comes before the checkout, so that tracked files win.
#[derive(Serialize, Deserialize)]
pub enum Inbound {
    /// A whole cache, followed by its layers.
    Cache,
    /// The first entry is the output of `git ls-tree -r -t -z`; the others are the working tree and its `.git`.
    Checkout,
    Artifacts {
        workflow: String,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Outbound {
    Cache,
    Artifacts,
    /// The cache, for which a [`Packed::Layer`] will do.
    CacheOrLayer,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Packed {
    Whole,
    /// No artifacts, or a cache that has not changed.
    Nothing,
    TooLarge,
    Failed(String),
    /// For the cache that was restored: what has changed since, and what has gone.
    Layer,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub index: u32,
    pub script: String,
    pub timeout: Duration,
    pub secrets: Vec<(String, Vec<u8>)>,
    /// Runs even after a failure or a cancel, and is not cancelled itself.
    pub always: bool,
    /// Over that of the [`Setup`].
    pub env: Vec<(String, String)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub index: u32,
    pub ending: Ending,
    pub took: Duration,
    /// The kernel killed a process of the sandbox for memory while the step ran.
    pub out_of_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Code(i32),
    Signal(i32),
    TimedOut,
    Cancelled,
}
