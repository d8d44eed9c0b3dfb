if(NOT TARGET tombola_python)
  add_test(NAME python COMMAND "${CMAKE_COMMAND}" -E echo "skipped: Python 3.9 and its headers were not found")
  set_tests_properties(python PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

# One CTest test for each file, so that a missing array library shows as a skip.
foreach(name numpy torch jax)
  add_test(NAME python.${name} COMMAND "${TOMBOLA_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/run.py" ${name})
  set_tests_properties(python.${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONDONTWRITEBYTECODE=1;TOMBOLA_PROBES=$<TARGET_FILE:probes>")
endforeach()
