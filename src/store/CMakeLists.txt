rowmill_layer(store PUBLIC rowmill_model)
rowmill_optimise_less(rowmill_store -O2)
