# From input files to batches of examples.
rowmill_layer(data USES base io kernels table
  PRIVATE FastFloat::fast_float PkgConfig::isal PkgConfig::zstd simdjson::simdjson)
