-- For the search, which does not know a schedule's owner.
create index schedule_name on queued.schedule (name) where not is_removed;
