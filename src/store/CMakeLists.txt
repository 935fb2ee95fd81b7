# Tables that a user's own program trains, with their checkpoints.
rowmill_layer(store USES base io kernels table checkpoint)
rowmill_optimise_less(rowmill_store -O2)
