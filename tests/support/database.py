import queued
from queued.store.admin.migrate import migrate
from queued.store.driver.session import drive


def install_schema(dsn, schema="queued"):
    with queued.Client(dsn, schema=schema) as client, client.session.connection() as connection:
        return drive(migrate(schema), connection.run)


# A call of each function of the SQL API, with the text columns `one` and `other`.
API_CALLS = {
    "bare_key": "queued.bare_key(one)",
    "enqueue": "queued.enqueue(one, owner => one, unique_key => one, group_key => one)",
    "submit": "queued.submit(one, '{1}', owner => one, debounce_key => other, confined => true)",
    "step_enqueue_ids": "queued.step_enqueue_ids(1, one, other)",
    "group_counts": "array(select queued.group_counts(one, other, null))",
    "running_ids": "queued.running_ids()",
    "cancel": "queued.cancel(1, one)",
    "cancel_many": "queued.cancel_many('{2, 3}', one)",
    "cancel_members": "queued.cancel_members('{2, 3}', one, false)",
    "submit_signal": "queued.submit_signal(1, one, '1', other)",
    "signal": "queued.signal(queued.enqueue(one), other)",
    "submit_reschedule": "queued.submit_reschedule(1, null, null, 1, one)",
    "reschedule": "queued.reschedule(queued.enqueue(one), priority => 1)",
    "put_schedule": """queued.put_schedule(one, other, '{"handler": "a", "every_s": 60,
        "timezone": "UTC", "priority": 0, "overlap": false, "next_slot": "2040-01-01"}', '1')""",
    "list_schedules": "array(select queued.list_schedules(one, other))",
    "run_schedule": "queued.run_schedule(one, other)",
    "put_value": "queued.put_value(one, other, 'a', 0, 1, 60)",
    "add_to_value": "queued.add_to_value(one, 1)",
    "get_values": "array(select queued.get_values(array[one]))",
    "delete_values": "queued.delete_values(array[one])",
    "delete_schedule": "queued.delete_schedule(one, other)",
}
