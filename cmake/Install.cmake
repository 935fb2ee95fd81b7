include(CMakePackageConfigHelpers)

add_custom_command(OUTPUT rowmill.1
  COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:rowmill> -DPAGE=rowmill.1
          -P ${CMAKE_CURRENT_LIST_DIR}/ManPage.cmake
  DEPENDS rowmill ${CMAKE_CURRENT_LIST_DIR}/ManPage.cmake)
add_custom_target(installable ALL DEPENDS rowmill rowmill_library rowmill.1)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rowmill)
write_basic_package_version_file(rowmill-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS rowmill)
install(TARGETS rowmill_library EXPORT rowmill-config FILE_SET HEADERS INCLUDES DESTINATION include)
install(EXPORT rowmill-config NAMESPACE rowmill:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/rowmill-config-version.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/rowmill.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES CHANGELOG.md LICENSE README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
