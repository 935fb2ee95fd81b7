# Loads, stores and samples graphs.
rowmill_layer(graph USES base io kernels table data PRIVATE simdjson::simdjson)
