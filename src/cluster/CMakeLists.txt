rowmill_layer(cluster PUBLIC rowmill_train PRIVATE PkgConfig::grpc PkgConfig::httplib OpenSSL::Crypto)
