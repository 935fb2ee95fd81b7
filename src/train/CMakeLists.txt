rowmill_layer(train PUBLIC rowmill_store)
