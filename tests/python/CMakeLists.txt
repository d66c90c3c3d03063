# Tests that need PyTorch, CuPy, JAX, Triton or a GPU skip, and say so, where that is missing.
if(NOT TARGET tilec_native)
  add_test(NAME python COMMAND ${CMAKE_COMMAND} -E echo "Skipped: Python's headers are missing")
  set_tests_properties(python PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

set(package PYTHONPATH=${PROJECT_BINARY_DIR}/python)
tilec_add_pytest(python test_calls.py IN_PROCESS ENVIRONMENT ${package})
tilec_add_pytest(python_modules test_modules.py IN_PROCESS
  ARGS ${CMAKE_CURRENT_SOURCE_DIR}/test_editing.py ENVIRONMENT ${package})
tilec_add_pytest(python_simulated test_simulated.py IN_PROCESS
  ARGS ${CMAKE_CURRENT_SOURCE_DIR}/test_sequences.py
  ENVIRONMENT ${package} TILE_CUDA_DRIVER=${PROJECT_BINARY_DIR}/libsimcuda.so)
if(NOT TILEC_SANITIZE)
  tilec_add_pytest(python_frameworks . FRAMEWORKS ENVIRONMENT ${package}
    ARGS -k "not test_calls and not test_modules and not test_editing and not test_simulated and not test_wheel")
  set_tests_properties(python_frameworks PROPERTIES COST 80) # so that it starts early
  tilec_add_pytest(python_wheel test_wheel.py)
endif()
