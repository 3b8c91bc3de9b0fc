#!/bin/sh
# Compresses a file. The payload is {"path": "FILE"}.
set -eu

path=$(jq -r .path)
[ -e "$path" ] || exit 75  # not there yet: ask for a retry

gzip --keep --force -- "$path"
jq -cn --arg path "$path.gz" '{success: true, message: "Compressed", data: {$path}}' >&3
