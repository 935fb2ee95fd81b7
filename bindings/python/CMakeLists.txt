find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# In a checkout the extension goes beside the package's sources, which can then be imported as they
# are. A wheel is built apart from them.
if(SKBUILD)
  set(package ${CMAKE_CURRENT_BINARY_DIR})
else()
  set(package ${PROJECT_SOURCE_DIR}/python/rowmill)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
# STABLE_ABI takes effect where a wheel asks for it, as scripts/wheel does.
nanobind_add_module(_core NB_DOMAIN rowmill NOMINSIZE NB_SUPPRESS_WARNINGS STABLE_ABI ${sources})
target_link_libraries(_core PRIVATE rowmill_cli)
add_dependencies(_core rowmill_plugins)
rowmill_optimise_less(_core -O2)
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX ^nanobind)
target_compile_options(${nanobind_library} PRIVATE -Wno-shadow)  # Its sources are not ours to tidy.
# Only the entry point is exported, so nothing of ours meets a framework's symbols.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

nanobind_add_stub(python MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package}
  DEPENDS _core)

install(TARGETS _core LIBRARY DESTINATION rowmill COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${package}/_core.pyi DESTINATION rowmill COMPONENT python EXCLUDE_FROM_ALL)
