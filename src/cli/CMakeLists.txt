# From flags to the calls of api/.
rowmill_layer(cli USES base io net kernels data graph checkpoint eval export serve train cluster jobs api
  PRIVATE CLI11::CLI11)
rowmill_optimise_less(rowmill_cli -O1)

add_executable(rowmill main.cc)
target_link_libraries(rowmill PRIVATE rowmill_cli)
add_dependencies(rowmill rowmill_plugins)
