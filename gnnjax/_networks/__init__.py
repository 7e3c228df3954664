"""Each network once: its settings, the weights that they call for, and a function of both.

`gnnjax.nn` and `gnnjax.nnx` inherit the settings, make the weights, and hand them over in a scope.
"""
