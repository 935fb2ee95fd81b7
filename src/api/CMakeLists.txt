# The typed calls that the command, Python and C++ share.
rowmill_layer(api USES base io kernels data checkpoint store eval export train cluster jobs)
rowmill_optimise_less(rowmill_api -O1)
