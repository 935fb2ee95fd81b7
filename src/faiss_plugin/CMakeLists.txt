# All that links to Faiss, as a library that is loaded only when a large catalogue is served.
# It links to no layer, and for their headers alone it USES kernels serve.
rowmill_plugin(faiss)
target_link_libraries(rowmill_faiss PRIVATE
  ${ROWMILL_FAISS_LIBRARY} ${ROWMILL_OPENBLAS_LIBRARY} OpenMP::OpenMP_CXX fmt::fmt)
target_link_options(rowmill_faiss PRIVATE LINKER:--exclude-libs,ALL)
