"""The order in which claims take tenants' jobs. The tests make the claims themselves."""

import random
from collections import Counter
from datetime import timedelta

import psycopg
import pytest
from msgspec import json

from queued.store.admin.migrate import LATEST
from queued.store.queue import claims, leases
from tests.support.stages import add_daemon, claim_all, finish


def quota(name, prefetch, max_running=None, **per_tenant):
    limits = max_running and [claims.LimitRule(name, max_running)]
    rule = {key.removeprefix("tenant_"): value for key, value in per_tenant.items()}
    tenant_limits = [claims.LimitRule(name, **rule)] if rule else None
    return claims.HandlerQuota(name, prefetch, 3, False, limits, tenant_limits)


class Claimer:
    def __init__(self, client, sql, daemon_id=1):
        self._perform, self._sql, self._id = client.session.perform, sql, daemon_id
        self._scan = claims.ScanState()
        daemon_info = leases.DaemonInfo(
            "host", 1, str(daemon_id), timedelta(hours=1), {}, {}, {}, {}
        )
        self._perform(leases.register(daemon_id, daemon_info, LATEST))
        [(self._epoch,)] = sql("select epoch from queued.daemon where id = %s", daemon_id)

    def claim(self, room, *, free=None, prefetch=True, **limits):
        """The ids that one claim of the handlers a, b and c takes. `limits` is by handler."""
        quotas = [quota(name, prefetch, **limits.get(name, {})) for name in "abc"]
        request = claims.ClaimRequest("default", free or room, room, quotas, self._scan)
        [result], _ = self._perform(claims.claim(self._id, self._epoch, [request]))
        self.more = result.more
        return result.jobs.ids

    def drain(self, room, **options):
        ids = self.claim(room, **options)
        while self.more:
            ids += self.claim(room, **options)
        return ids


@pytest.fixture
def claimer(client, sql):
    return Claimer(client, sql)


@pytest.fixture
def add(client):
    return lambda name, tenant, jobs=1, **options: client.enqueue_many(
        name, [{}] * jobs, tenant=tenant, **options
    )


@pytest.mark.parametrize(("room", "free"), [(1, 1), (7, 7), (500, 500), (40, 2)])
def test_any_mix_goes_by_priority_then_by_turns_then_by_arrival(claimer, add, room, free):
    chance, jobs = random.Random(room), {}
    for _ in range(60):
        tenant, priority = chance.choice([None, "t", "t1", "u", "é"]), chance.randrange(3)
        count = chance.choice([1, 1, 2, 3, 3 if room == 1 else 60])
        for job_id in add(chance.choice("abc"), tenant, count, priority=priority):
            jobs[job_id] = (priority, tenant)
    order = claimer.drain(room, free=free, prefetch=free == room)
    assert sorted(order) == sorted(jobs)
    assert order == sorted(order, key=lambda job_id: -jobs[job_id][0])
    left, served, last = Counter(jobs.values()), Counter(), {}
    for job_id in order:
        line = jobs[job_id]
        assert job_id > last.get(line, 0)
        rivals = [other for other in +left if other[0] == line[0]]
        assert served[line] == min(served[other] for other in rivals)
        last[line] = job_id
        served[line] += 1
        left[line] -= 1


def test_a_new_tenant_is_next_behind_a_backlog_of_any_handler(claimer, add):
    add("a", "big", 2000)
    for name, tenant, room in (("a", "ana", 1), ("b", "zoe", 1), ("c", None, 100)):
        claimer.claim(room)
        [new] = add(name, tenant)
        assert new in (claimer.claim(room) + claimer.claim(room))[:2]


def test_many_tenants_each_get_a_turn_despite_urgent_jobs_between_claims(claimer, add, sql):
    sql(
        "select queued.submit(chr(97 + mod(n, 3)), '{1,2}', tenant => n::text)"
        " from generate_series(1, 300) n"
    )
    order = []
    while len(order) < 300:
        order += claimer.claim(20)
        urgent = add("a", "0", priority=1)
        assert claimer.claim(1) == urgent
    query = "select count(distinct tenant) from queued.job where id = any(%s)"
    assert sql(query, order[:300]) == [(300,)]


def test_three_daemons_give_ten_tenants_equal_shares(client, sql, add):
    tenant_of = {job_id: n for n in range(10) for job_id in add("abc"[n % 3], f"t{n}", 100)}
    claimers = [Claimer(client, sql, n) for n in (1, 2, 3)]
    ids = [i for _ in range(20) for n, each in enumerate(claimers) for i in each.claim(1 + 6 * n)]
    shares = Counter(map(tenant_of.get, ids))
    assert len(shares) == 10 and max(shares.values()) - min(shares.values()) <= 3


def test_a_locked_job_holds_up_neither_its_tenant_nor_another(claimer, add, dsn):
    first, second = add("a", "t", 3), add("a", "u", 1)
    with psycopg.connect(dsn) as open_transaction:
        open_transaction.execute("select queued.cancel_many(%s::bigint[])", [[first[0], *second]])
        assert claimer.drain(1) == first[1:]
        open_transaction.rollback()
    assert sorted(claimer.drain(1)) == [first[0], *second]


def test_paused_tenants_and_those_at_a_limit_are_passed_at_any_priority(claimer, add, sql):
    for n in range(30):
        add("a", f"paused{n}", 2, priority=n % 2)
        sql("insert into queued.pause (kind, name) values ('tenant', %s)", f"paused{n}")
    limited, plain = add("b", "limited", 50, priority=2), add("b", None, 5)
    unlimited = add("a", "limited", 3)
    options = {"b": {"tenant_max_running": 2}}
    assert sorted(claimer.drain(1, **options)) == sorted(limited[:2] + plain[:2] + unlimited)
    finish(sql, limited[:1], "completed")
    assert claimer.drain(100, **options) == [limited[2]]


def test_a_rate_counts_each_tenants_starts_until_they_leave_the_window(claimer, add, sql):
    first, second = add("a", "t", 3, priority=1) + add("a", "t", 4), add("a", "u", 2)
    options = {"a": {"tenant_rate": 3, "tenant_window_s": 3600}}
    assert claimer.drain(100, **options) == first[:3] + second
    finish(sql, first[:2], "completed")
    assert claimer.drain(100, **options) == []
    sql("update queued.tenant_permit set started_by = started_by - interval '1 hour'")
    assert claimer.drain(100, **options) == first[3:5]
    assert sql("select from queued.tenant_permit union all select from queued.permit") == []


@pytest.mark.parametrize("room", [1, 20])
def test_tenants_share_a_handlers_own_limit_while_other_jobs_go_by(claimer, add, sql, room):
    tenant_of = {job_id: tenant for tenant in "tuv" for job_id in add("a", tenant, 10)}
    add("b", "z", 1000)
    served = Counter()
    for _ in range(6):
        ids = [i for _ in range(3) for i in claimer.claim(room, a={"max_running": 1})]
        [limited] = [job_id for job_id in ids if job_id in tenant_of]
        served[tenant_of[limited]] += 1
        finish(sql, [limited], "completed")
    assert served == {"t": 2, "u": 2, "v": 2}


def claim_with_work(dsn, room, handlers="a", **limits):
    """The ids that one claim takes, then its probes of the index and the entries that it reads."""
    quotas = [quota(name, True, **limits) for name in handlers]
    with psycopg.connect(dsn) as connection:
        [(ids,)] = connection.execute(
            "select ids from queued.daemon d,"
            " queued.claim(d.id, d.epoch, 'default', 1, %s, %s, false, '{}')",
            [room, json.encode(quotas).decode()],
        )
        [work] = connection.execute(
            "select pg_stat_get_xact_numscans(i), pg_stat_get_xact_tuples_returned(i)"
            " from to_regclass('queued.pending_ready') i"
        )
    return ids, *work


@pytest.mark.parametrize(
    ("tenants", "priorities", "limits", "max_entries"),
    [
        (1, 3000, {}, 3300),
        (7, 3000, {}, 3300),
        (1, 3, {}, 800),
        (3, 3000, {"tenant_max_running": 1}, 3800),
        (3, 3000, {"tenant_rate": 1, "tenant_window_s": 3600}, 3800),
    ],
)
def test_a_claim_passes_the_priorities_of_held_tenants_in_few_probes(
    claimer, add, sql, dsn, tenants, priorities, limits, max_entries
):
    for n in range(tenants):
        add("a", f"held{n}", 3000 // tenants)
        if not limits:
            sql("insert into queued.pause (kind, name) values ('tenant', %s)", f"held{n}")
    assert len(claimer.drain(100, a=limits)) == (tenants if limits else 0)
    sql("update queued.pending set rank = -1 - mod(id * 7, %s)", priorities)
    sql("vacuum queued.pending")
    last = add("a", None, priority=-1)
    middle = add("a", "other", priority=priorities // 2 + 1)
    for expected in (middle, last, None):
        ids, probes, entries = claim_with_work(dsn, 1, **limits)
        assert ids == expected
        assert probes < 60 and entries < max_entries


def test_a_claim_reads_few_jobs_beyond_each_tenants_share_of_many_handlers(claimer, sql, dsn):
    sql(
        "select queued.submit(chr(97 + mod(run, 26)), '{1,2,3,4,5,6,7,8,9,10}', tenant => t::text)"
        " from generate_series(1, 52) run, generate_series(1, 5) t"
    )
    in_turns = sql(
        "select id from queued.pending"
        " order by row_number() over (partition by tenant order by due_at, id), tenant limit 150"
    )
    ids, _, entries = claim_with_work(dsn, 150, "abcdefghijklmnopqrstuvwxyz")
    assert ids == [job_id for (job_id,) in in_turns]
    assert entries < 5 * 150


def test_a_daemon_learns_of_undated_starts_under_a_shared_rate_per_tenant(client, sql):
    add_daemon(sql)
    client.enqueue("a", tenant="t")
    claim_all(sql)
    sql("update queued.claimed set shared_limit = 'api'")
    limits = "array['a', chr(31) || 'api', chr(31) || 'other']"
    ages = sql(f"select oldest_permits_s from queued.next_deadlines(1, null, '{{}}', {limits})")
    assert ages == [([0, 0, None],)]
