on:
  push: { refs: [main] }
  pull: { base: [main] }
  # Each night, to learn of a dependency's new release before a pull does.
  schedule: "17 3 * * *"
matrix:
  PYTHON: ["3.12", "3.13"]
image: python:${PYTHON}
checkout: { submodules: true }
cache: ~/.cache/pip
services:
  db:
    image: postgres:17
    # Under --run-as it could not write its usual folder.
    env: { POSTGRES_PASSWORD: test, PGDATA: /tmp/data }
    port: 5432
steps:
  - name: install
    run: |
      python -m venv .venv
      .venv/bin/pip install --editable '.[test]'
  - name: tests
    env: { DATABASE_URL: "postgresql://postgres:test@db:5432/postgres" }
    run: .venv/bin/pytest
