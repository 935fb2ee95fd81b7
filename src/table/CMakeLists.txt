# Embedding tables, and the interface through which a worker reaches them.
rowmill_layer(table USES base io kernels)
