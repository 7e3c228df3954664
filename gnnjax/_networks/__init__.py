"""What the networks share.

Each network is written once and serves both Flax Linen and Flax NNX. Start with `scope`, whose
docstring explains how.
"""
