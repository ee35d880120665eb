"""Why each key was enqueued, and what its last few passes that wrote or failed have done."""
