"""Random claims, outcomes and cancellations against the real store, beside a model of the table of
moves. Outcomes come late and twice, as they do from a daemon that lost a job or a reply."""

from datetime import timedelta

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from queued.model import lifecycle
from queued.model.outcome import Kind, Outcome
from queued.store.admin.migrate import LATEST
from queued.store.queue import claims, leases
from queued.store.queue.attempts import AttemptResult, record

MAX_ATTEMPTS = 3
CLAIM, CANCEL = "claim", "cancel"
outcomes = st.sampled_from([*map(Outcome, Kind), Outcome(Kind.FAILED, retry=True)])
# An outcome goes with the newest claim, or with one of the two before it.
moves = st.just(CLAIM) | st.tuples(outcomes, st.sampled_from([1, 1, 1, 2, 3]))


def expected(state, step):
    if state == "cancel_requested":
        return "cancelled" if step.state == "pending" else step.state
    return "failed" if step.state == "cancelled" else step.state


def test_the_store_follows_the_table_of_moves_and_hears_only_the_current_claim(client, sql):
    perform = client.session.perform
    daemon = leases.DaemonInfo("host", 1, "", timedelta(hours=1), {}, {}, {}, {})
    perform(leases.register(1, daemon, LATEST))
    quota = claims.HandlerQuota("a", False, MAX_ATTEMPTS, False)

    @settings(
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=60,
        phases=[Phase.generate],  # against a database, shrinking would outlast the timeout
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(moves, min_size=4, max_size=12), st.integers(0, 14))
    def check(life, cancelled_at):
        sql("truncate queued.pending, queued.claimed")
        job_id = client.enqueue("a")
        state, attempts, solo, tokens = "pending", 0, False, []
        for move in (CLAIM, *life[:cancelled_at], CANCEL, *life[cancelled_at:]):
            if move == CLAIM:
                request = claims.ClaimRequest("default", 1, 1, [quota], claims.ScanState())
                [claimed], _ = perform(claims.claim(1, 0, [request]))
                assert bool(claimed.jobs) == (state == "pending")
                if claimed.jobs:
                    state, attempts, tokens = "running", attempts + 1, [*tokens, claimed.token]
            elif move == CANCEL:
                client.cancel(job_id)
                state = {"pending": "cancelled", "running": "cancel_requested"}.get(state, state)
            else:
                outcome, token = move[0], tokens[-move[1] :][0]
                rules = lifecycle.Rules(attempts, MAX_ATTEMPTS, False, solo)
                [answer] = perform(
                    record([AttemptResult.of(job_id, token, rules, outcome, 1)])
                ).values()
                if token == tokens[-1] and state in ("running", "cancel_requested"):
                    step = lifecycle.decide(rules, outcome)
                    state, attempts = expected(state, step), attempts - step.refund
                    solo |= step.isolate
                    assert answer == state
                else:
                    assert answer in ("stored", "refused")
            job = client.get(job_id)
            assert (job.state, job.attempts) == (state, attempts)

    check()
