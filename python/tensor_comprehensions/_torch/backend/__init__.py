"""The back end for `torch.compile`: from a graph of PyTorch calls to definitions.

`capture` finds the ATen calls behind each node, `cutting` divides the nodes that can be lowered into regions,
`regions` writes a definition for each by the `rules`, and `graph` puts calls of those in the nodes' place.
"""
