//! Carrying out the runner's commands.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use knotless_agent::protocol::{Command, Ending, Event, Inbound, Outbound, Packed, Setup};
use knotless_agent::wire;

use crate::archive::{self, Builder, Download};
use crate::cache::Cache;
use crate::http::{self, Site};
use crate::link::Link;
use crate::processes::Children;
use crate::steps::Steps;
use crate::workspace::Workspace;
use crate::{artifacts, attach, checkout, ports, probe};

pub fn serve(link: &Arc<Link>, children: Children, dir: &Path, work: &Path) -> io::Result<()> {
    let mut steps = Steps::new(link, children);
    let result = converse(link, &mut steps, dir, work);
    match result.and(steps.end_leftovers()) {
        Ok(()) => link.send(Event::Bye),
        Err(error) => {
            link.send(Event::Fault(error.to_string()));
            // Our exit would end the container, and the runner might hear of that before it hears the cause.
            loop {
                match link.receive()? {
                    Command::Exit => break,
                    // A runner that has started anew may have missed it.
                    Command::Pack { .. } => link.send(Event::Fault(error.to_string())),
                    _ => {}
                }
            }
            link.send(Event::Bye);
        }
    }
    link.linger();
    Ok(())
}

fn converse(link: &Arc<Link>, steps: &mut Steps, dir: &Path, work: &Path) -> io::Result<()> {
    let mut session = match link.receive()? {
        Command::Prepare(setup) => Session::new(link, dir, work, setup)?,
        Command::Exit => return Ok(()),
        _ => return Err(wire::invalid("a command before the set-up")),
    };
    let mut halted = false;
    loop {
        match link.receive()? {
            Command::Unpack(what) => {
                let mut download = Download::new(link);
                let result = session.unpack(what, &mut download);
                download.skip_rest()?;
                link.send(Event::Unpacked(result.map_err(|error| error.to_string())));
            }
            Command::Run(step) if step.always || !(halted || link.is_cancelled()) => {
                halted |= steps.run(&step, &session.workspace, &session.cache)? != Ending::Code(0);
            }
            Command::Run(_) | Command::Prepare(_) => {}
            Command::Probe => probe::start(link.clone()),
            Command::AwaitPorts(awaited) => link.send(Event::Open(ports::open_among(&awaited))),
            Command::Cancel => link.send(Event::Halted),
            Command::Pack { what, limit } => {
                // A process that still writes would leave half a file in the archive.
                steps.end_leftovers()?;
                let packed = archive::upload(link, limit, |archive| session.pack(what, archive));
                link.send(Event::Packed(packed));
            }
            Command::Exit => return Ok(()),
            Command::Chunk(_)
            | Command::End
            | Command::Resume(_)
            | Command::Answer { .. }
            | Command::Answered { .. } => {
                return Err(wire::invalid("a command out of turn"));
            }
        }
    }
}

struct Session<'a> {
    link: &'a Link,
    workspace: Workspace,
    cache: Cache,
    artifacts: Vec<String>,
    origin: String,
}

impl<'a> Session<'a> {
    fn new(link: &'a Arc<Link>, dir: &Path, work: &Path, setup: Setup) -> io::Result<Self> {
        let Setup { env, cache, artifacts, artifacts_token, origin_path, attach, .. } = setup;
        let mut workspace = Workspace::new(dir, work, env)?;
        let site = Site {
            link: link.clone(),
            dir: dir.to_owned(),
            origin_path: origin_path.clone(),
            artifacts_token: artifacts_token.clone(),
        };
        let url = site.serve()?;
        if let Some(token) = artifacts_token {
            workspace.env.push(("KNOTLESS_ARTIFACTS_URL".to_owned(), format!("{url}{}", http::ARTIFACTS).into()));
            workspace.env.push(("KNOTLESS_ARTIFACTS_TOKEN".to_owned(), token.into()));
        }
        attach::prepare(&workspace, attach)?;
        let cache = Cache::new(&workspace, cache);
        Ok(Self { link, workspace, cache, artifacts, origin: url + &origin_path })
    }

    fn pack(&self, what: Outbound, archive: &mut Builder<impl Write>) -> io::Result<Packed> {
        let mut note = |line| self.link.send(Event::Note(line));
        match what {
            Outbound::Artifacts => artifacts::pack(archive, &self.workspace, &self.artifacts, &mut note),
            Outbound::Cache | Outbound::CacheOrLayer => {
                self.cache.spoilt().for_each(note);
                self.cache.pack(archive, matches!(what, Outbound::CacheOrLayer))
            }
        }
    }

    fn unpack(&mut self, what: Inbound, download: &mut impl Read) -> io::Result<()> {
        match what {
            Inbound::Cache => self.cache.restore(download),
            Inbound::Checkout => {
                let listing = checkout::unpack(download, &self.workspace.checkout)?;
                for note in self.cache.settle(&listing) {
                    self.link.send(Event::Note(note));
                }
                checkout::finish(&self.workspace.checkout, &self.origin, &listing)
            }
            Inbound::Artifacts { workflow } => artifacts::receive(download, &self.workspace.dir, &workflow),
        }
    }
}
