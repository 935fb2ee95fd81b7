# Tables and graphs on servers, and how the tasks of a job find each other.
rowmill_layer(cluster USES base io net kernels table data graph checkpoint store
  PRIVATE PkgConfig::grpc OpenSSL::Crypto)
rowmill_optimise_less(rowmill_cluster -O2)
