"""One pass, which is one run of a reconcile function for one key.

`context.py` is what the author calls. `current_pass.py` puts together the parts behind it.
"""
