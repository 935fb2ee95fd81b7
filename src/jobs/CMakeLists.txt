# Runs and watches a job under a scheduler.
rowmill_layer(jobs USES base io net data cluster PRIVATE PkgConfig::yaml OpenSSL::Crypto)
rowmill_optimise_less(rowmill_jobs -O1)

foreach(kind html css js)
  file(READ page/page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${kind})
endforeach()
configure_file(page/assets.cc.in page_assets.cc @ONLY)
set(assets ${CMAKE_CURRENT_BINARY_DIR}/page_assets.cc)
target_sources(rowmill_jobs PRIVATE ${assets})
set_source_files_properties(${assets} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
