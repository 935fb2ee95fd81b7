# The installed library. It holds every layer, and exports only what include/ declares.
add_library(rowmill_library SHARED model.cc)
target_link_libraries(rowmill_library PRIVATE rowmill_cli)
rowmill_optimise_less(rowmill_library -O1)
target_link_options(rowmill_library PRIVATE LINKER:--exclude-libs,ALL)
target_compile_features(rowmill_library INTERFACE cxx_std_17)
target_sources(rowmill_library PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include
  FILES ${PROJECT_SOURCE_DIR}/include/rowmill/rowmill.h)
set_target_properties(rowmill_library PROPERTIES OUTPUT_NAME rowmill EXPORT_NAME rowmill
  VERSION ${PROJECT_VERSION} SOVERSION 1)
