# Layers, losses and the network that runs them.
rowmill_layer(nn USES base kernels table data graph)
