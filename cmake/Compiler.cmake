set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Most of a small file's time goes to the headers and templates of its libraries, so a target's
# files are compiled twenty at a time. Names in anonymous namespaces must therefore differ within a
# target. -DCMAKE_UNITY_BUILD=OFF compiles each alone.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile several sources at a time")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 20)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let every checkout share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

# The compiler may not fuse a multiply and an add on its own: results must not depend on it.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    -fno-math-errno)
# No path of the checkout goes into an object, so that checkouts can share those too.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 sees faults that are not there in std::string and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized -Wno-psabi)
  # This one takes a source for a header when it is compiled with others.
  add_compile_options(-Wno-subobject-linkage)
endif()

if(ROWMILL_SANITIZER)
  add_compile_options(-fsanitize=${ROWMILL_SANITIZER} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${ROWMILL_SANITIZER})
endif()

# For code outside the inner loops, which -O3 makes slower to compile and no quicker to run.
function(rowmill_optimise_less target level)
  if(NOT ROWMILL_SANITIZER)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  endif()
endfunction()
