rowmill_layer(train PUBLIC rowmill_store)
rowmill_optimise_less(rowmill_train -O2)
