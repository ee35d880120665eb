"""Everything that is in Redis. Each folder holds Lua scripts beside the Python that calls them.

`keys.py` lists every Redis key. `scripts.py` says how a script is put together from Lua modules,
and `messages.py` how the two languages share the names of fields.
"""
