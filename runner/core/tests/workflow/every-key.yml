# Checks and ships the café's site.
on:
  push: { refs: [refs/heads/main, refs/heads/feature/*, refs/tags/v*], paths: [Cargo.toml, src/**] }
  pull: { base: [refs/heads/main] }
  asked: { refs: [refs/heads/*] }
  schedule: ["17 3 * * *", "0 12 * * sun"]
image: rust:1.95
executor: small
runners: [ci-1, ci-2]
queue: first
superseded: finish
after: [lint]
cache: [target, /usr/local/cargo/registry]
checkout: { history: full, submodules: true, lfs: true }
services:
  db: { image: "postgres:17", env: { POSTGRES_PASSWORD: test }, port: 5432, command: postgres -c fsync=off }
artifacts: [dist]
env: { PROFILE: ci, RETRIES: "2" }
secrets: [DEPLOY_KEY, TOKEN]
stop: ./stop.sh
attach: bash
steps:
  - name: unit tests
    timeout: 45
    secrets: []
    env: { VERBOSE: 1 }
    run: |
      cargo build
      cargo test
  - name: ship
    on: { refs: [refs/tags/v*] }
    finish: true
    run: ./ship.sh
