"""Which errors have one cause."""

from queued.store.queue import job_errors

CHAIN = """Traceback (most recent call last):
  File "/app/a.py", line 3, in fetch
    get()
{}

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/app/a.py", line 5, in fetch
    raise SyncFailed from error
SyncFailed
"""
CAUSES = [
    ['402 {"error": "rate_limited", "id": "a"}', '402 {"error": "rate_limited", "id": "b"}'],
    ['402 {"error": "card_declined", "id": "a"}'],
    [
        "{'error': {'code': 'too_big', 'user': 'ana'}}",
        "{'error': {'code': 'too_big', 'user': 'bo'}}",
    ],
    ["{'error': {'code': 'too_small', 'user': 'ana'}}"],
    ['{"message": "No order 1"}', '{"message": "No order 22"}'],
    ['{"message": "No stock"}'],
    [r'got "{\"error\": \"a\"}"'],
    [r'got "{\"error\": \"b\"}"'],
    ["KeyError: 'email'"],
    ["KeyError: 'phone'"],
    ["KeyError: 'cus_9aXk2'", "KeyError: 'cus_7b'"],
    ["AttributeError: 'NoneType' object has no attribute 'id'"],
    ["AttributeError: 'NoneType' object has no attribute 'total'"],
    ['column "a" does not exist'],
    ['column "b" does not exist'],
    ["timeout: https://a.example.com/1", "timeout: https://me:pw@a.example.com/users/bo?x=1"],
    ["timeout: https://b.example.com/1"],
    ["Pool(host='db1', port=443): url: /a/ana", "Pool(host='db1', port=443): url: /b"],
    ["Pool(host='db2', port=443): url: /a/ana"],
    ["Connect call failed ('10.0.0.1', 5432)"],
    ["Connect call failed ('10.0.0.2', 5432)"],
    ["db1.example.com:5432 is down"],
    ["db2.example.com:5432 is down"],
    ["no such user ana", "no such user bo.lee", "no such user 7", "no such user 'x y'"],
    ["User ana has no card", "User Bo has no card"],
    ["User suspended"],
    ["User deleted"],
    ["user email is invalid"],
    ["user phone is invalid"],
    ["denied, user=ana", "denied, user=bo"],
    ["cannot read /home/ana/a.csv: gone", "cannot read up/bo/b.png: gone"],
    ["cannot read /home/ana/a.csv: locked"],
    ["FileNotFoundError: [Errno 2] No file: '/a'", "FileNotFoundError: [Errno 2] No file: 'b c'"],
    ["ValueError: invalid literal: 'a'", "ValueError: invalid literal: 'b'"],
    ["late: Mon, 04 Jan 2027 10:00:00 GMT", "late: Sun, 28 Feb 2027 09:10:11 GMT"],
    ["late since March 3, 9:00 AM", "late since May 12, 1:30 PM"],
    ["late at 2027-01-04T10:00:00Z by 1.5s", "late at 2028-11-14T00:00:01Z by 20s"],
    ["missing [1, 2, 3]", "missing [4]"],
    [CHAIN.format("TimeoutError: after 3 s"), CHAIN.format("TimeoutError: after 40 s")],
    [CHAIN.format("KeyError: 'a'")],
    [CHAIN.format("KeyError: 'b'")],
]


def store_failures(client, texts):
    ids = client.enqueue_many("work", texts)
    with client.session.connection() as connection:
        for job_id, text in zip(ids, texts, strict=True):
            connection.execute(
                "insert into queued.attempt"
                " (job_id, claim, started_at, finished_at, number, outcome, error, diagnostics)"
                " values (%s, 1, now(), now(), 1, 'failed', %s, %s)",
                [job_id, text.splitlines()[-1], text],
            )
    return ids


def test_values_do_not_split_a_cause_and_different_faults_do_not_merge(client, sql):
    store_failures(client, [text for cause in CAUSES for text in cause])
    found = sql(
        "select array_agg(diagnostics order by job_id) from queued.attempt"
        " group by signature order by min(job_id)"
    )
    assert [texts for [texts] in found] == CAUSES


def test_each_distinct_error_selects_its_jobs_also_from_before_the_upgrade(client, sql):
    ids = store_failures(client, [f"'{why}' in order {n}" for n, why in enumerate("aaabb")])
    sql(f"update queued.attempt set wording = null where job_id = {ids[0]}")
    for limit, expected in ((5, [[each] for each in reversed(ids)]), (4, [ids[:3], ids[3:]])):
        errors = client.session.perform(job_errors.distinct_errors(ids, limit))
        assert [each.count for each in errors] == list(map(len, expected))
        assert [sorted(job.id for job in client.jobs(cause=e.cause)) for e in errors] == expected
        assert {each.numbers_differ for each in errors} == {limit == 4}
