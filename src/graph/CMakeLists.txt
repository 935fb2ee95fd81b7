rowmill_layer(graph PUBLIC rowmill_data PRIVATE simdjson::simdjson)
