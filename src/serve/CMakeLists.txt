rowmill_layer(serve PUBLIC rowmill_cluster PRIVATE PkgConfig::httplib OpenSSL::Crypto simdjson::simdjson)
rowmill_optimise_less(rowmill_serve -O2)
set_source_files_properties(service.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
