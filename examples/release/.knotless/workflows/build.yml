# It has no secrets, so nothing that the build runs can read them.
on:
  push: { refs: ["refs/tags/v*", "!refs/tags/*-rc*"] }
artifacts: [dist]
steps:
  - run: |
      mkdir dist
      git archive --prefix="app-${KNOTLESS_RUN_REF#refs/tags/}/" --output dist/app.tar.gz HEAD
