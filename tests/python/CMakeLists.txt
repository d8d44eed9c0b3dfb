# One CTest test for each file, so that a missing array library shows as a skip.
foreach(name numpy torch jax)
  tombola_add_python_test(python.${name} test_${name}.py ${name})
endforeach()
tombola_add_python_test(python.bench test_bench.py torch)
