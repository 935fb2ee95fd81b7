# scripts/setup installs the Debian packages that provide these.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(FastFloat CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(brotli REQUIRED IMPORTED_TARGET libbrotlidec)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
# Faiss's own CMake package would link whichever BLAS the system prefers, and only OpenBLAS can be
# told how many threads to use.
find_library(ROWMILL_FAISS_LIBRARY faiss REQUIRED)
find_library(ROWMILL_OPENBLAS_LIBRARY openblas REQUIRED PATH_SUFFIXES openblas-pthread)

# Debian has no Arrow, so its libraries and headers come from the pyarrow wheel that
# cmake/arrow-requirements.txt pins: in the folder where scripts/setup unpacks it, or else among
# the packages that pip builds with.
set(cache $ENV{HOME}/.cache/rowmill)
if(DEFINED ENV{ROWMILL_CACHE})
  set(cache $ENV{ROWMILL_CACHE})
elseif(DEFINED ENV{XDG_CACHE_HOME})
  set(cache $ENV{XDG_CACHE_HOME}/rowmill)
endif()
find_path(ROWMILL_ARROW_DIR include/parquet/arrow/reader.h REQUIRED
  HINTS ${cache}/arrow PATH_SUFFIXES pyarrow DOC "The folder of an installed pyarrow package")

# The run paths lead to the plugins.
include(GNUInstallDirs)
set(CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR})
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/rowmill $ORIGIN/../${CMAKE_INSTALL_LIBDIR}/rowmill)
