# Each source is a program of its own.
add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS programs/*.cc)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE rowmill_api)
  add_dependencies(benchmarks bench_${name})
endforeach()

# It takes the place of GCC's library of this name.
if(NOT ROWMILL_SANITIZER)
  add_library(bench_sharing SHARED sharing/count_sharing.cc)
  set_target_properties(bench_sharing PROPERTIES OUTPUT_NAME tsan SOVERSION 2
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sharing)
endif()
