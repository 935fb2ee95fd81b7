rowmill_layer(serve PUBLIC rowmill_net rowmill_store PRIVATE OpenSSL::Crypto simdjson::simdjson)
rowmill_optimise_less(rowmill_serve -O2)
