# Addresses, sockets and the HTTP server.
rowmill_layer(net USES base io PRIVATE Boost::headers OpenSSL::SSL PkgConfig::brotli ZLIB::ZLIB)
rowmill_optimise_less(rowmill_net -O1)
# Boost is slow to compile, so a change to another file should not bring it in again.
set_source_files_properties(http_server.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
