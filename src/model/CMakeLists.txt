rowmill_layer(model PUBLIC rowmill_data)
