# Turns a stored model into vectors, ONNX or a smaller model.
rowmill_layer(export USES base io kernels data nn checkpoint eval)
rowmill_optimise_less(rowmill_export -O2)
