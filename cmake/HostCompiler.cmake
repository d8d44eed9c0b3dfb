# The target tombolac, where this build does not compile it itself: the program that TOMBOLA_COMPILER names, or
# else, when cross-compiling, one that a second build makes for the machine that is building.

add_executable(tombolac IMPORTED GLOBAL)
if(TOMBOLA_COMPILER)
  set_target_properties(tombolac PROPERTIES IMPORTED_LOCATION "${TOMBOLA_COMPILER}")
  return()
endif()

include(ExternalProject)
set(folder "${PROJECT_BINARY_DIR}/host")
# The environment's compiler, flags and toolchain are those of the target.
ExternalProject_Add(tombola_host_build SOURCE_DIR "${PROJECT_SOURCE_DIR}" BINARY_DIR "${folder}" PREFIX "${folder}"
  CONFIGURE_COMMAND "${CMAKE_COMMAND}" -E env --unset=CC --unset=CFLAGS --unset=LDFLAGS --unset=CMAKE_TOOLCHAIN_FILE
    "${CMAKE_COMMAND}" -G "${CMAKE_GENERATOR}" -S "${PROJECT_SOURCE_DIR}" -DTOMBOLA_BUILD_TESTS=OFF
    "-DTOMBOLA_LLVM_VERSION=${TOMBOLA_LLVM_VERSION}"
  BUILD_COMMAND "${CMAKE_COMMAND}" --build . --target tombolac
  BUILD_ALWAYS ON BUILD_BYPRODUCTS "${folder}/bin/tombolac" INSTALL_COMMAND "")
set_target_properties(tombolac PROPERTIES IMPORTED_LOCATION "${folder}/bin/tombolac")
add_dependencies(tombolac tombola_host_build)
