"""Runs jobs through three daemons under random faults, and checks every promise."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker
from tests.chaos.run import run

_EXAMPLES = 5


def listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def show(report):
    print(f"\n{report.faults.total()} faults: {listed(report.faults)}")
    print(f"{report.states.total():,} jobs: {listed(report.states)}")
    print(f"{report.starts:,} starts. Where a job had more to tell: {listed(report.outcomes)}")
    print(f"{report.neighbours_of_threads:,} async jobs ended well beside a timeout in a thread")
    print(f"{report.flows.total():,} jobs in trees of workflows: {listed(report.flows)}")
    print(f"{report.programs.total():,} jobs of a persistent program: {listed(report.programs)}")
    ledger = report.ledger
    print(f"{len(ledger.refused):,} refused or rolled back, {ledger.unknown:,} of unknown commit")
    print("\nThe daemon that was never restarted:\n  seconds       jobs  memory  descriptors")
    for sample in report.samples[:: -max(1, len(report.samples) // 10)][::-1]:
        print("  {:7.0f} {:10,} {:6.1f}M {:12}".format(*sample))
    print()
    for promise, words in {**checker.PROMISES, "leaks": "Memory and descriptors are flat"}.items():
        evidence = [text for broken, text in report.broken if broken == promise]
        verdict = f"BROKEN {len(evidence):,} times" if evidence else "held"
        if promise == "leaks" and not report.judged_growth:
            verdict = "too few faults to tell"
        print(f"{promise:>5}  {words}: {verdict}")
        for text in evidence[:_EXAMPLES]:
            print(f"         {text[:3000]}")


def main():
    parser = argparse.ArgumentParser("make chaos ARGS=", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=210)
    given = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="queued-chaos-"))
    print(f"Seed {given.seed}. If it fails, the logs, traces and database stay in {folder}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons are ended
    began = time.monotonic()
    report = run(folder, **vars(given), say=lambda text: print(text, flush=True))
    show(report)
    print(f"\nSeed {given.seed}, {time.monotonic() - began:.0f} s.")
    if report.broken:
        sys.exit(1)
    shutil.rmtree(folder)


main()
