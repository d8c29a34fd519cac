on:
  push: { refs: [main], paths: ["**", "!docs/**"] }
  pull: { base: [main] }
image: rust:1.95
cache: [target, /usr/local/cargo/registry]
env: { CARGO_TERM_COLOR: always }
steps:
  - name: lints
    run: |
      rustup component add rustfmt clippy
      cargo fmt --all --check
      cargo clippy --locked --all-targets -- -D warnings
  - name: tests
    run: cargo test --locked
