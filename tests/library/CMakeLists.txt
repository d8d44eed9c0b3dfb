# The public library is all documented, and is all that stock operators and examples need.

find_program(TOMBOLA_LUA lua5.4 REQUIRED)
add_test(NAME library.reference COMMAND "${TOMBOLA_LUA}" "${PROJECT_SOURCE_DIR}/scripts/library-reference" --check)
add_test(NAME library.exports COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/exports.lua" "${PROJECT_SOURCE_DIR}"
         "$<TARGET_FILE:tombolac>")
add_test(NAME library.requires COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/requires.lua" "${PROJECT_SOURCE_DIR}")

add_custom_target(refresh_library_reference COMMAND "${TOMBOLA_LUA}" "${PROJECT_SOURCE_DIR}/scripts/library-reference" VERBATIM)
add_dependencies(refresh_generated refresh_library_reference)
