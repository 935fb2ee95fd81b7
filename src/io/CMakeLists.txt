# Files, on a local disk or in an object store.
rowmill_layer(io USES base)
rowmill_optimise_less(rowmill_io -O2)
