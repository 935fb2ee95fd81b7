# Each layer may include only those before it. scripts/check_layers.py reads this list.
set(ROWMILL_LAYERS base net kernels table data graph model store serve train cluster api jobs cli)

# Makes the library rowmill_NAME from every source in the current folder, except main.cc.
# The remaining arguments go to target_link_libraries.
function(rowmill_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(rowmill_${name} STATIC ${sources})
  target_include_directories(rowmill_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(rowmill_${name} ${ARGN})
endfunction()
