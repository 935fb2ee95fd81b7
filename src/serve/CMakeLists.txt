# Answers prediction requests over HTTP.
rowmill_layer(serve USES base net kernels table data nn checkpoint store eval
  PRIVATE OpenSSL::Crypto simdjson::simdjson)
target_include_directories(rowmill_serve SYSTEM PRIVATE ${ROWMILL_HNSWLIB_DIR})
rowmill_optimise_less(rowmill_serve -O2)
