# Grant the token to the tags: knotless-run secret set UPLOAD_TOKEN --ref 'refs/tags/v*'
on:
  push: { refs: ["refs/tags/v*", "!refs/tags/*-rc*"] }
after: build
secrets: [UPLOAD_TOKEN]
env: { UPLOAD_URL: "https://downloads.example.org/app" }
steps:
  - name: fetch the build
    secrets: []
    run: |
      curl -fsS -o app.tar.gz -H "Authorization: Bearer $KNOTLESS_ARTIFACTS_TOKEN" \
        "$KNOTLESS_ARTIFACTS_URL?workflow=build&name=dist/app.tar.gz"
  - name: upload
    finish: true
    run: |
      curl -fsS --upload-file app.tar.gz -H "Authorization: Bearer ${UPLOAD_TOKEN:?is not granted to this tag}" \
        "$UPLOAD_URL/${KNOTLESS_RUN_REF#refs/tags/}/app.tar.gz"
