# The public library is all documented, and is all that stock operators and examples need.

find_program(TOMBOLA_LUA lua5.4 REQUIRED)
add_test(NAME library.exports COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/exports.lua" "${PROJECT_SOURCE_DIR}"
         "$<TARGET_FILE:tombolac>")
