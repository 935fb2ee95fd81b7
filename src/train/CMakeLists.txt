# The training loop, its hooks and its reports.
rowmill_layer(train USES base io kernels table data graph nn models checkpoint store eval)
rowmill_optimise_less(rowmill_train -O2)
