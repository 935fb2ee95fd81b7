rowmill_layer(cluster PUBLIC rowmill_train PRIVATE PkgConfig::grpc PkgConfig::httplib OpenSSL::Crypto)
rowmill_optimise_less(rowmill_cluster -O2)
