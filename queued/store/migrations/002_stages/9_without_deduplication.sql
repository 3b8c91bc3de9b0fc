-- These indexes end in the id, so the search for equal entries before each page split finds none.
alter index queued.job_name set (deduplicate_items = off);
alter index queued.pending_ready set (deduplicate_items = off);
