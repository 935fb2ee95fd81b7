rowmill_layer(store PUBLIC rowmill_model)
