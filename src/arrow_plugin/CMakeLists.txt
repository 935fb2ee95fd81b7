# All that links to Arrow, as a library that is loaded only when a file needs it.
# It links to no layer, and for their headers alone it USES base io.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(rowmill_arrow MODULE ${sources})
target_include_directories(rowmill_arrow PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(rowmill_arrow SYSTEM PRIVATE ${ROWMILL_ARROW_DIR}/include)
rowmill_optimise_less(rowmill_arrow -O1)

file(GLOB linked ${ROWMILL_ARROW_DIR}/libarrow.so.* ${ROWMILL_ARROW_DIR}/libparquet.so.*)
file(GLOB stores ${ROWMILL_ARROW_DIR}/libarrow_s3.so.* ${ROWMILL_ARROW_DIR}/libarrow_gcs.so.*)
target_link_libraries(rowmill_arrow PRIVATE ${linked} fmt::fmt)
set_target_properties(rowmill_arrow PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)

if(SKBUILD)
  set(destination DESTINATION rowmill COMPONENT python EXCLUDE_FROM_ALL)
else()
  set(destination DESTINATION ${CMAKE_INSTALL_LIBDIR}/rowmill)
endif()
install(TARGETS rowmill_arrow LIBRARY ${destination})
install(FILES ${linked} ${stores} ${destination})
