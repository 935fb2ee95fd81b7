rowmill_layer(cli PUBLIC rowmill_api rowmill_jobs rowmill_serve PRIVATE CLI11::CLI11)
rowmill_optimise_less(rowmill_cli -O1)

add_executable(rowmill main.cc)
target_link_libraries(rowmill PRIVATE rowmill_cli)
add_dependencies(rowmill rowmill_arrow)
