#!/bin/sh
echo "Hello from ${KNOTLESS_RUN_REF:-here}"
