"""Everything kept in Redis. Each change of state is one Lua script, and so is atomic."""
