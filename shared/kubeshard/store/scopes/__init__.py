"""The scopes that passes ask for with `ctx.watch`, and the objects in each.

All the scopes of a kind share one watch and one view, in which each object's body is stored once.
"""
