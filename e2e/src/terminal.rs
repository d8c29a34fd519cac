//! A command on a real pseudo-terminal, and a person who types at it.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::process::Text;
use crate::wait::{patience, wait_for, wait_within};
use crate::world::World;

pub struct Terminal {
    child: Child,
    screen: PathBuf,
}

impl World {
    /// It has 40 rows of 150 columns. Needs `script`.
    pub fn on_terminal(&self, command: &Command) -> Terminal {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line: Vec<_> = words.map(|word| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''"))).collect();
        let logs = self.root().join("logs");
        let screen = logs.join(format!("{:03}.log", logs.read_dir().unwrap().count()));

        let mut script = Command::new("script");
        script.args(["-qefc", &format!("stty rows 40 cols 150; exec {}", line.join(" ")), "/dev/null"]);
        script.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        script.env("TERM", "xterm").env("SHELL", "/bin/sh").env_remove("NO_COLOR").current_dir(&self.clone);
        let child = script.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap()).spawn().unwrap();
        Terminal { child, screen }
    }
}

impl Terminal {
    pub fn press(&mut self, keys: &str) {
        self.child.stdin.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn wait_for(&self, words: &[&str]) {
        wait_within(patience(), &format!("the terminal to show {words:?}"), || match Text::from_file(&self.screen) {
            shown if shown.has(words) => Ok(()),
            shown => Err(shown.0),
        });
    }

    /// Gives all that was shown.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> Text {
        let status = wait_for("the terminal's command to end", || self.child.try_wait().unwrap());
        let shown = Text::from_file(&self.screen);
        assert_eq!(status.code(), Some(code), "{shown}");
        shown
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
