//! A git host that serves a world's repositories over ssh, on loopback, to the keys that it is given.

use std::net::TcpListener;
use std::path::PathBuf;

use e2e::World;

use super::container::{Container, bind};

/// The default key exchange costs each connection more CPU than all of git does.
const SSHD: &str = r#"
mkdir -p /run/sshd && exec /usr/sbin/sshd -D -e -f /dev/null -h /srv/keys/forge -o ListenAddress=127.0.0.1:$0 \
  -o AuthorizedKeysFile=/srv/keys/authorized -o StrictModes=no -o PasswordAuthentication=no -o DisableForwarding=yes \
  -o KexAlgorithms=curve25519-sha256 -o 'ForceCommand=git-shell -c "$SSH_ORIGINAL_COMMAND"'
"#;

/// Serves `knotless://OWNER/NAME` from the forge whose port is in `$FORGE_PORT`.
pub const REMOTE_HELPER: &str = r#"#!/bin/sh
while read -r request service; do
  case $request in
  capabilities) printf 'connect\n\n' ;;
  connect) echo && exec ssh -p "$FORGE_PORT" root@127.0.0.1 "$service '/srv/${2#knotless://}.git'" ;;
  *) exit ;;
  esac
done
"#;

pub struct Forge {
    pub port: u16,
    keys: PathBuf,
    _server: Container,
}

impl Forge {
    pub fn start(world: &World) -> Self {
        let keys = world.root().join("keys");
        e2e::Home::new(keys.clone()).ssh_key("forge");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mounts = [bind(&keys, "/srv/keys"), bind(&world.root().join("acme"), "/srv/acme")];
        let arguments = [&mounts[0], &mounts[1], "--as-pid2", "sh", "-c", SSHD, &port.to_string()];
        let mut server = Container::start(world, "forge", &arguments);
        server.wait_for_log(&["Server listening"]);
        Self { port, keys, _server: server }
    }

    pub fn url(&self) -> String {
        format!("ssh://root@127.0.0.1:{}/srv/acme/app.git", self.port)
    }

    /// Lets in the key on the first line of `text`.
    pub fn admit(&self, text: &str) {
        std::fs::write(self.keys.join("authorized"), format!("{}\n", text.lines().next().unwrap())).unwrap();
    }

    pub fn known_hosts(&self) -> String {
        format!("[127.0.0.1]:{} {}", self.port, std::fs::read_to_string(self.keys.join("forge.pub")).unwrap())
    }
}
