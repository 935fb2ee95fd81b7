# Scores examples and graphs, and computes metrics.
rowmill_layer(eval USES base kernels table data graph nn models checkpoint store)
rowmill_optimise_less(rowmill_eval -O2)
