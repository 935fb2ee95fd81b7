rowmill_layer(cluster PUBLIC rowmill_net rowmill_train PRIVATE PkgConfig::grpc OpenSSL::Crypto)
rowmill_optimise_less(rowmill_cluster -O2)
