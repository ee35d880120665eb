"""A seeded fault run on real servers, and the checker that judges it."""
