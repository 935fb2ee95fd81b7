rowmill_layer(data PUBLIC rowmill_table
  PRIVATE FastFloat::fast_float PkgConfig::isal PkgConfig::zstd simdjson::simdjson)
