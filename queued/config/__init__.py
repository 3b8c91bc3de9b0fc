"""The configuration: `locate` finds it and the database, `load` reads and checks all of it.

Producers import `locate` alone, so nothing heavy may be imported here.
"""
