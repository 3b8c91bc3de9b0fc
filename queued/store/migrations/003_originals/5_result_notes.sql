-- What the JSON of a task's result cannot carry, such as a time's zone. Only Python clients read it.
alter table queued.outcome add result_note text;
