# Answers prediction requests over HTTP.
rowmill_layer(serve USES base net kernels table data nn checkpoint store eval
  PRIVATE OpenSSL::Crypto simdjson::simdjson)
rowmill_optimise_less(rowmill_serve -O2)
