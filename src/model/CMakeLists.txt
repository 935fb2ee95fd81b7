rowmill_layer(model PUBLIC rowmill_graph)
