# A layer is a folder of src/ and a static library. It names the layers that it uses, which come
# before it in this list, and scripts/check_layers.py holds its includes to those.
set(ROWMILL_LAYERS base io net kernels table data graph nn models checkpoint store eval export
                   serve train cluster jobs api cli)

# rowmill_layer(NAME [USES layer...] [PUBLIC library...] [PRIVATE library...])
# Makes the library rowmill_NAME from every source in the current folder, except main.cc.
function(rowmill_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(rowmill_${name} STATIC ${sources})
  target_include_directories(rowmill_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  foreach(used IN LISTS layer_USES)
    if(NOT TARGET rowmill_${used})
      message(FATAL_ERROR "${name} uses ${used}, which does not come before it in ROWMILL_LAYERS")
    endif()
    target_link_libraries(rowmill_${name} PUBLIC rowmill_${used})
  endforeach()
  target_link_libraries(rowmill_${name} PUBLIC ${layer_PUBLIC} PRIVATE ${layer_PRIVATE})
endfunction()

if(SKBUILD)
  set(ROWMILL_PLUGIN_DESTINATION DESTINATION rowmill COMPONENT python EXCLUDE_FROM_ALL)
else()
  set(ROWMILL_PLUGIN_DESTINATION DESTINATION ${CMAKE_INSTALL_LIBDIR}/rowmill)
endif()
add_custom_target(rowmill_plugins)

# rowmill_plugin(NAME)
# Makes librowmill_NAME.so, which base/os/plugin.h loads, from every source in the current folder.
function(rowmill_plugin name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(rowmill_${name} MODULE ${sources})
  add_dependencies(rowmill_plugins rowmill_${name})
  target_include_directories(rowmill_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  rowmill_optimise_less(rowmill_${name} -O1)
  set_target_properties(rowmill_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)
  install(TARGETS rowmill_${name} LIBRARY ${ROWMILL_PLUGIN_DESTINATION})
endfunction()
