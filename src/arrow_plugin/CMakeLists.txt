# All that links to Arrow, as a library that is loaded only when a file needs it.
# It links to no layer, and for their headers alone it USES base io.
rowmill_plugin(arrow)
target_include_directories(rowmill_arrow SYSTEM PRIVATE ${ROWMILL_ARROW_DIR}/include)

file(GLOB linked ${ROWMILL_ARROW_DIR}/libarrow.so.* ${ROWMILL_ARROW_DIR}/libparquet.so.*)
file(GLOB stores ${ROWMILL_ARROW_DIR}/libarrow_s3.so.* ${ROWMILL_ARROW_DIR}/libarrow_gcs.so.*)
target_link_libraries(rowmill_arrow PRIVATE ${linked} fmt::fmt)
install(FILES ${linked} ${stores} ${ROWMILL_PLUGIN_DESTINATION})
