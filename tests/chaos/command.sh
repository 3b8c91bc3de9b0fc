#!/bin/sh
# A command that traces itself as workload.py does. A child in another session shares its lock.
run="$$-$(date +%s%N)"
note() { echo "$1 $QUEUED_JOB_ID $QUEUED_ATTEMPT $run $(date +%s.%N)" >>trace; }

exec 9>"gates/$QUEUED_JOB_ID-lock"
note start
flock --nonblock 9 || note overlap
setsid sleep 600 &
note end
echo "{\"success\": true, \"data\": \"$run\"}" >&3
