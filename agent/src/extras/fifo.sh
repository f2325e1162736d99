#!/bin/sh
# What a FIFO's keeper does once the agent has let go. Its input is the FIFO.
FIFO=$SUBJECT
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
