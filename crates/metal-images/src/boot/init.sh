#!/bin/sh
# The first process. The kernel panics if it ends.
export PATH=/sbin:/bin
/sbin/set-up
while :; do
  /slipway-metal-agent </dev/null
  echo "slipway: the agent ended with status $?, and is started again"
  sleep 2
done
