# The SIMD code.
rowmill_layer(kernels USES base PRIVATE PkgConfig::hwy)
# The matrix kernels keep vectors in arrays, which sizeless vector types do not allow.
target_compile_definitions(rowmill_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
# Each source includes itself again for every instruction set.
set_target_properties(rowmill_kernels PROPERTIES UNITY_BUILD OFF)
