"""A persistent program. Each payload says how it behaves, or misbehaves, for that job."""

import json
import os
import signal
import sys
import time

kept = []


def answer(**fields):
    os.write(3, json.dumps(fields).encode() + b"\n")


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.005)


def run(job, do=None, value=None):
    if do == "print":
        print(value, flush=True)
    elif do == "hang":
        answer(phase="Hanging")
        wait_for(job["cancel_file"])
        return answer(cancelled=True)
    elif do == "leak":
        kept.append(b"x" * value * 2**20)
    elif do == "grow":
        kept.append(b"x" * value * 2**20)
        wait_for("never")
    elif do == "crash":
        sys.exit("ValueError: It broke")
    elif do == "close":
        os.close(3)
        wait_for("never")
    elif do == "ignore SIGTERM":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        answer(phase=str(os.getpid()))
        wait_for("gate")
    elif do == "write":
        return os.write(3, value.encode())
    elif do == "sleep" and "nap" not in job["steps"]:
        answer(step="before", data=job["id"])
        return answer(sleep="nap", duration="10ms")
    elif do == "signal" and "go" not in [*job["steps"], *job["timed_out"]]:
        return answer(wait_signal="go", timeout=value)
    elif do == "insist":
        return answer(wait_signal="go", timeout="10ms")
    answer(success=True, data={"pid": os.getpid(), "job": job})
    if do == "answer twice":
        wait_for("gate")
        answer(success=True, data="for the job before")
    elif do == "print later":
        wait_for("gate")
        print("between jobs", flush=True)
    elif do == "exit":
        sys.exit()
    elif do == "close later":
        os.close(value)
        wait_for("never")
    elif do == "hang later":
        wait_for("never")


if os.path.exists("broken"):
    sys.exit("The database is not up")
for line in sys.stdin:
    job = json.loads(line)
    run(job, **{key: job["payload"].get(key) for key in ("do", "value")})
with open("ended", "a") as ended:
    print(os.getpid(), file=ended)
