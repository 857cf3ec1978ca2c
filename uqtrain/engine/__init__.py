"""Two engines that train the same networks: the fused `kernel`, and the torch stack. `choice` says which does.

In the stack, seeds, classes and members are one leading tensor dimension, and activations are
`[networks, units, rows]`. Rows come last because a few classes make too short a last dimension for vectorised
softmax and matrix products.
"""
