"""All that kubeshard knows of RQ. No other module imports it, and no script touches its keys.

Each shard is an RQ queue, and each worker an RQ worker. A job for every key would be 80 times
slower than our own queue, so a job only signals that its shard has keys that are due. A key that
keeps failing is also shown as a failed job, so that the dashboard lists it.
"""
