#!/bin/sh
# A FIFO's keeper. Its input is the FIFO, and its output a pipe that closes with the agent.
read -r _ <&1
exec >/dev/null
# shellcheck disable=SC3013
if [ "$FIFO" -ef /proc/$$/fd/0 ]; then
    # The agent was killed. Any start of it undoes what it has left.
    rm -f "$FIFO"
    { sleep 1; "$AGENT"; } </dev/null &
fi
cat
# A writer may have been on its way in.
sleep 1
[ ! -f "$FIFO" ] || rm -f "$FIFO"
exec cat
