# The SIMD code.
rowmill_layer(kernels USES base PRIVATE PkgConfig::hwy)
# The instruction sets that kernels/isa.h names. SVE is not among them because the matrix kernels
# keep vectors in arrays, which its sizeless types do not allow. "scalar" is always one lane wide,
# though newer compilers could emulate four, so that it gives one result in every build.
target_compile_definitions(rowmill_kernels PRIVATE HWY_BROKEN_EMU128=1
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_SCALAR)")
# Each source includes itself again for every instruction set.
set_target_properties(rowmill_kernels PROPERTIES UNITY_BUILD OFF)
