# The built-in models, made of the layers of nn/.
rowmill_layer(models USES base kernels table data graph nn)
