# Installing and packaging. The component `libraries` runs operators, and needs neither LLVM nor Lua. The
# component `compiler` makes new ones. Every installed file finds the others by a relative path.

include(CMakePackageConfigHelpers)

set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Tombola")
set(libraries tombola tombola_static tombola_check tombola_ops tombola_ops_static)
set_target_properties(${libraries} PROPERTIES INSTALL_RPATH "$ORIGIN")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME libraries)

# scripts/demo leaves this build configured but not made, so installing makes what is missing.
set(installed ${libraries})
if(TARGET tombola_llama)
  list(APPEND installed tombola_llama)
endif()
list(JOIN installed " " names)
foreach(library ${installed})
  install(CODE "if(NOT EXISTS [[$<TARGET_FILE:${library}>]])
    execute_process(COMMAND [[${CMAKE_COMMAND}]] --build [[${CMAKE_BINARY_DIR}]] --target ${names} COMMAND_ERROR_IS_FATAL ANY)
  endif()")
endforeach()

install(TARGETS ${libraries} EXPORT TombolaTargets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT TombolaTargets NAMESPACE Tombola:: DESTINATION "${config_folder}")
install(DIRECTORY runtime/include/ "${PROJECT_BINARY_DIR}/generated/include/" TYPE INCLUDE)
install(DIRECTORY docs/ TYPE DOC)
install(FILES NOTICE TYPE DOC)

write_basic_package_version_file(TombolaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/TombolaConfig.cmake cmake/TombolaAddOps.cmake "${PROJECT_BINARY_DIR}/TombolaConfigVersion.cmake"
        DESTINATION "${config_folder}")

function(install_pkg_config name description requires libs private_libs)
  foreach(folder BINDIR INCLUDEDIR LIBDIR)
    cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_${folder} BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
               OUTPUT_VARIABLE ${folder})
  endforeach()
  configure_file(cmake/tombola.pc.in ${name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()
install_pkg_config(tombola "The Tombola runtime" "" "-ltombola -lm" "-lpthread -ldl")
install_pkg_config(tombola-ops "Tombola's stock operators" tombola -ltombola_ops "")
install_pkg_config(tombola-check "The interpreter for checked Tombola operators" tombola -ltombola_check "")

get_target_property(is_borrowed tombolac IMPORTED)
if(NOT is_borrowed)
  # tombolac looks for the language in ../share/tombola/dsl.
  set_target_properties(tombolac PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tombolac EXPORT TombolaCompilerTargets COMPONENT compiler)
  install(EXPORT TombolaCompilerTargets NAMESPACE Tombola:: DESTINATION "${config_folder}" COMPONENT compiler)
  cmake_path(SET share NORMALIZE "${CMAKE_INSTALL_BINDIR}/../share/tombola")
  install(DIRECTORY dsl ops-definitions DESTINATION "${share}" COMPONENT compiler)

  # dpkg-shlibdeps finds LLVM through a link that belongs to the -dev package, and so misses it.
  get_directory_property(llvm_version DIRECTORY compiler DEFINITION llvm_version)
  string(REGEX MATCH "^[0-9]+" llvm_major "${llvm_version}")
  set(CPACK_DEBIAN_COMPILER_PACKAGE_DEPENDS "tombola (= ${PROJECT_VERSION}), libllvm${llvm_major}")
  set(CPACK_DEBIAN_COMPILER_DESCRIPTION "tombolac, which compiles new operators.")
endif()

if(TARGET tombola_llama)
  install(TARGETS tombola_llama EXPORT TombolaLlamaTargets COMPONENT llama INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(EXPORT TombolaLlamaTargets NAMESPACE Tombola:: DESTINATION "${config_folder}" COMPONENT llama)
  install(DIRECTORY llama/include/ TYPE INCLUDE COMPONENT llama)
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME tombola)
set(CPACK_PACKAGE_VENDOR Tombola)
set(CPACK_PACKAGE_CONTACT "The Tombola project" CACHE STRING "The maintainer that .deb packages name")
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL libraries compiler) # llama.cpp has no package to depend on
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_LIBRARIES_PACKAGE_NAME tombola)
set(CPACK_DEBIAN_LIBRARIES_PACKAGE_DEPENDS libdlpack-dev)
set(CPACK_DEBIAN_LIBRARIES_DESCRIPTION "The runtime and the stock operators, with their headers.")
if(CMAKE_CROSSCOMPILING)
  set(CPACK_GENERATOR TGZ) # dpkg would look at this machine's libraries
endif()
include(CPack)
