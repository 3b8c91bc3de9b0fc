"""The checks of steps, children and signals.

A job of a tree has a path, such as "17.0.1", which its retries share.
"""

from collections import Counter, defaultdict


def check_steps(rows, notes):
    """A job and its retries share their payload's number, and their steps."""
    children = Counter(
        job.act for job in rows if (job.act or "").startswith("child:") and not job.retry_of
    )
    for child, count in children.items():
        if count > 1:
            yield "steps", f"A step enqueued {child} {count} times."
    stored = set()
    events = [(note, job) for job in rows for note in notes.get(job.id, ()) if ":" in note.event]
    for note, job in sorted(events, key=lambda each: each[0].at):
        event, _, step = note.event.partition(":")
        if event == "step" and (job.n, step) in stored:
            yield "steps", f"Step {step} of job {job.id} ran again after it was stored."
        elif event == "stored":
            stored.add((job.n, step))
        elif event == "sent" and not children[f"child:{note.run}:{step}"]:
            yield "steps", f"Step {step} of job {job.id} skipped an enqueue with a new payload."
    for n, step in stored:
        if not children[f"child:{n}:{step}"]:
            yield "steps", f"Step {step} of payload {n} is stored, and the job it enqueued is not."


def check_trees(rows, notes, ledger):
    """A job that is left waiting is found elsewhere, as a stranded job."""
    jobs_at = defaultdict(list)
    for job in rows:
        if job.path:
            jobs_at[job.path].append(job)
    firsts = defaultdict(list)
    for path, data, at in ledger.first_signals:
        firsts[path].append((data, at))
    for path, jobs in jobs_at.items():
        own = [note for job in jobs for note in notes.get(job.id, ())]
        for problem in (
            *_check_children(path, own, jobs_at),
            *_check_signal(own, firsts[path], jobs[0].timeout),
        ):
            yield "workflows", f"The job at {path} {problem}: {jobs} {own}"


def _seen(notes, what):
    return {note.event.partition("=")[2] for note in notes if note.event.startswith(f"{what}=")}


def _check_children(path, notes, jobs_at):
    jobs = jobs_at[path]
    if (count := sum(not job.retry_of for job in jobs)) > 1:
        yield f"was enqueued {count} times"
    if sum(job.state == "completed" for job in jobs) > 1:
        yield "was retried although it had completed"
    parents = [job.id for job in jobs_at.get(path.rpartition(".")[0], ())] or [None]
    if any(job.parent_id not in parents for job in jobs):
        yield "names another parent than the one that called it"
    if len(gathered := _seen(notes, "gathered")) > 1:
        yield "got other results from its children in a later attempt"
    for results in gathered:
        for place, result in enumerate(results.split(",")):
            ends = [
                child.result if child.state == "completed" else "failed"
                for child in jobs_at.get(f"{path}.{place}", ())
                if child.finished_at
            ]
            if result not in ends:
                yield f"got a result that its child {place} never had"


def _check_signal(notes, firsts, timeout):
    if len(firsts) > 1:
        yield "took two signals as the first"
    if len(results := _seen(notes, "signal")) > 1:
        yield "got another result of its signal in a later attempt"
    for data, at in firsts[:1]:
        if results - {data, "timeout"}:
            yield "got another signal than the first"
        if "timeout" in results and (
            timeout is None or at < min(note.at for note in notes) + timeout
        ):
            yield "timed out although its signal came in time"
