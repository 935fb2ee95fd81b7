# What every other layer needs: errors, logging, hashing, options, threads and processes.
rowmill_layer(base PUBLIC Boost::headers fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash
  Threads::Threads PRIVATE simdjson::simdjson ${CMAKE_DL_LIBS})
set_source_files_properties(build_info.cc PROPERTIES COMPILE_DEFINITIONS
  "ROWMILL_VERSION=\"${PROJECT_VERSION}\";ROWMILL_BUILD_TYPE=\"$<CONFIG>\";ROWMILL_SANITIZER=\"${ROWMILL_SANITIZER}\"")
