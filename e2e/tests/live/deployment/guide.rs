//! The commands of `docs/guide/deployment.md`, by the heading that they stand under.

const GUIDE: &str = include_str!("../../../../docs/guide/deployment.md");

/// A heading that no test uses is dead code, which fails the lint.
macro_rules! sections {
    ($($name:ident = $heading:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Section { $($name),* }
        const HEADINGS: &[&str] = &[$($heading),*];
    };
}

sections! {
    Deb = "From the .deb",
    Tarball = "From the tarball",
    InstallWithCommand = "With a command that prints the admin kubeconfig",
    InstallWithKubeconfig = "With a lasting admin kubeconfig",
    SshKey = "Let the runner in",
    SigningKey = "Print the runner's signing key",
    CheckOnIt = "Check on it",
    Doctor = "Try a real Job",
    ApplySettings = "Change the settings",
    Restart = "Restart within 15 minutes",
    Token = "The token",
    AllowDocker = "Prepare once",
    SwitchToDocker = "Switch",
    Upgrade = "Upgrade",
    RollBack = "Roll back",
    BackUp = "Back up",
    Rebuild = "Rebuild a host",
    Uninstall = "Keep the configuration and the state",
    Purge = "Delete everything",
}

impl Section {
    pub fn commands(self) -> &'static str {
        let heading = HEADINGS[self as usize];
        blocks().find(|(found, _)| *found == heading).unwrap_or_else(|| panic!("no commands under {heading:?}")).1
    }
}

/// Each `sh` block with its heading. Commands for other machines than the host are marked `console`.
fn blocks() -> impl Iterator<Item = (&'static str, &'static str)> {
    GUIDE.match_indices("```sh\n").map(|(start, fence)| {
        let heading = GUIDE[..start].lines().rfind(|line| line.starts_with("##")).unwrap();
        (heading.trim_start_matches(['#', ' ']), GUIDE[start + fence.len()..].split("```").next().unwrap())
    })
}

#[test]
fn the_guide_has_no_host_commands_that_the_tests_do_not_run() {
    assert_eq!(blocks().map(|(heading, _)| heading).collect::<Vec<_>>(), HEADINGS);
}
