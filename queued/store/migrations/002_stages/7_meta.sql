alter table queued.job add meta jsonb;  -- An object of strings, or NULL if it would be empty.
