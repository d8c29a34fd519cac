on:
  push: { refs: [main] }
  pull: { base: [main] }
queue: first
cache: [build]
artifacts: [build/greeting.txt]
steps:
  - name: build
    run: sh greet.sh | tee build/greeting.txt
  - name: test
    run: grep -q Hello build/greeting.txt
