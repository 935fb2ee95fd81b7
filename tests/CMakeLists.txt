find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(rowmill_tests ${sources})
target_link_libraries(rowmill_tests PRIVATE rowmill_jobs GTest::gmock_main)
# These files take longer to optimise than to run.
target_compile_options(rowmill_tests PRIVATE -O1)
gtest_discover_tests(rowmill_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
