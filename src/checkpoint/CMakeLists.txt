# The stored format: writes and reads a model's folder.
rowmill_layer(checkpoint USES base io kernels table data graph nn models)
rowmill_optimise_less(rowmill_checkpoint -O2)
