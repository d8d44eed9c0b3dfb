# One CTest test for each file, so that a missing array library shows as a skip.
foreach(name compile numpy outputs process)
  tombola_add_python_test(python.${name} test_${name}.py numpy)
endforeach()
foreach(name torch torch_ops training bench)
  tombola_add_python_test(python.${name} test_${name}.py torch)
endforeach()
tombola_add_python_test(python.jax test_jax.py jax)
