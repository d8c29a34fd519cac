//! Signing a request as git would sign a commit.

use e2e::{World, binary, needs, run};

use super::{Pulls, on_pull, ready, write_program};

#[test]
fn a_passphrase_is_asked_for_at_the_terminal_even_with_a_display() {
    needs!(Program("script"));
    let world = ready(World::on_shell(), &on_pull("true"));
    let pull = world.open_pull("change", &[("a", "")]);
    run(world.user.command("ssh-keygen").args(["-q", "-p", "-N", "sesame", "-f", "maintainer"]), b"").exits(0);
    // Typed only at the prompt, which throws away what came before it.
    let typist = r#"
(until grep -qsi 'enter passphrase' seen || test -e ended; do sleep 0.1; done; echo sesame; until test -e ended; do sleep 0.1; done) |
  script -qefc '"$RUN" queue add "$URL" "$PULL"; touch ended' seen"#;
    let mut terminal = world.user.command("sh");
    terminal.args(["-c", typist]).env("RUN", binary("knotless-run")).env("URL", &world.url).env("PULL", &pull);

    let outcome = run(terminal.env("DISPLAY", ":0").env("SSH_ASKPASS", "/bin/false"), b"");

    outcome.stdout.says(&["enter passphrase"]);
    assert_eq!(world.pull(&pull).state, "queued", "{outcome}");
}

#[test]
fn a_signing_program_that_takes_only_what_git_passes_works() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let (pull, program) = (world.open_pull("change", &[("a", "")]), world.root().join("signer"));
    write_program(&program, r#"test "$1 $2 $3 $5 $#" = "-Y sign -n -f 7" && test -s "$7" && exec ssh-keygen "$@""#);
    world.git(&["config", "--global", "gpg.ssh.program", program.to_str().unwrap()]);

    world.queue(&pull);

    assert_eq!(world.pull(&pull).state, "queued");
}

#[test]
fn a_signing_program_that_gives_up_is_quoted() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let (pull, program) = (world.open_pull("change", &[("a", "")]), world.root().join("signer"));
    write_program(&program, "echo the vault is locked >&2; exit 1");
    world.git(&["config", "--global", "gpg.ssh.program", program.to_str().unwrap()]);

    let outcome = world.ask(["queue", "add"], &pull);

    outcome.stderr.says(&["did not sign", "the vault is locked"]);
    assert_eq!(world.pull(&pull).state, "open");
}
