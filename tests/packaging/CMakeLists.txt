foreach(case find_package libraries_alone makefile fetch_content cpack wheels tutorial)
  add_test(NAME packaging.${case} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run" ${case} "${PROJECT_BINARY_DIR}")
  set_tests_properties(packaging.${case} PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT "PYTHON=${TOMBOLA_PYTHON};BUILD_TYPE=$<CONFIG>;CC=${CMAKE_C_COMPILER}")
endforeach()
# Installing writes a manifest into the build folder.
set_tests_properties(packaging.find_package packaging.libraries_alone packaging.makefile packaging.cpack
                     packaging.tutorial PROPERTIES RESOURCE_LOCK install)
