"""`job.enqueue` raises what `Client.enqueue` raises."""

import shutil

import pytest

import queued
from tests.support import refused

RAISE_ON_REQUEST = """
create function refuse() returns trigger language plpgsql as $$
begin
    raise 'refused' using errcode = new.tenant, column = 'tenant';
end $$;
create trigger refuse before insert on queued.job
for each row when (new.tenant is not null) execute function refuse()
"""


def test_errors_have_the_clients_class_and_field(app, client, sql):
    shutil.copy(refused.__file__, app.folder)
    app.run(toml='[handlers.attempt]\ncall = "refused:attempt"')
    sql(RAISE_ON_REQUEST)
    states = ("40P01", "55P03", "23505", "22003", "53100", "42P01", "42501", "QD429", "P0001")
    cases = [([1], {"tenant": state}) for state in states]
    cases += [([1], {"after": [10**9]}), ([1, 2], {"unique_key": "k"})]
    for payloads, options in cases:
        with pytest.raises(queued.QueuedError) as direct:
            client.enqueue_many("child", payloads, **options)
        job = client.wait(client.enqueue("attempt", {"payloads": payloads, "options": options}), 30)
        assert job.result == refused.public(direct.value), options
