on:
  push: { refs: [main] }
  pull: { base: [main] }
matrix:
  NODE: [22, 24]
image: node:${NODE}
cache: ~/.npm
steps:
  - run: npm ci
  - run: npm test
