"""Typed tasks: functions that are enqueued with their own arguments. Workers load this package."""
