rowmill_layer(api PUBLIC rowmill_cluster rowmill_train)
rowmill_optimise_less(rowmill_api -O1)
