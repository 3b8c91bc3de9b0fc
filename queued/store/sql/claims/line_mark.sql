-- The place of the `position`th job of a line. `weight` jobs lie after its mark before, up to this.
create type queued.line_mark as (
    name text collate "C", rank integer, due_at timestamptz, id bigint, position integer,
    weight integer, reach integer
);
