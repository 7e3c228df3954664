"""What the networks share.

A network is its settings, a plan of the weights that they call for, and a function of both. Its
Linen and NNX modules inherit the settings, make the weights, and hand them over in a `Scope`.
"""
