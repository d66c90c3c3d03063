set(layers tilec_runtime tilec_backend tilec_frontend tilec_ir tilec_support)
set(simulated TILE_CUDA_DRIVER=$<TARGET_FILE:simcuda>)

add_executable(test_runtime
  arguments.c captures.c compatibility.c contexts.c docs.c explanations.c failures.c fixtures.c
  format.c harness.c launches.c lists.c modules.c overlaps.c reuse.c sequences.c sweeps.c
  threads.c workspaces.c)
target_link_libraries(test_runtime PRIVATE ${layers})
target_link_options(test_runtime PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
add_dependencies(test_runtime simcuda)

# runtime_test(NAME ARCH PREFIX...) runs the tests whose names start so.
function(runtime_test name arch)
  add_test(NAME ${name} COMMAND test_runtime ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST ${name} PROPERTY ENVIRONMENT ${simulated} SIMCUDA_ARCH=${arch})
endfunction()

runtime_test(runtime sm_90)
runtime_test(runtime_sm_120 sm_120 limit_of_shared load query context_is launch_mends)
runtime_test(runtime_threads sm_90 threads context_of_a_new_thread)
set_property(TEST runtime_threads PROPERTY LABELS threads)

if(TILEC_CUDA_INCLUDE_DIR)
  add_executable(test_declarations declarations.c)
  target_include_directories(test_declarations SYSTEM PRIVATE ${TILEC_CUDA_INCLUDE_DIR})
  add_test(NAME declarations COMMAND test_declarations)
else()
  add_test(NAME declarations COMMAND ${CMAKE_COMMAND} -E echo "skipped: there is no cuda.h")
  set_property(TEST declarations PROPERTY SKIP_REGULAR_EXPRESSION skipped)
endif()

# The example and the benchmarks in C are built and run here, so that they stay right.
add_executable(embed ${PROJECT_SOURCE_DIR}/examples/embed.c)
target_link_libraries(embed PRIVATE tilec_static)
foreach(name launch_cost compile_time)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/bench/${name}.c)
  target_link_libraries(${name} PRIVATE ${layers})
endforeach()
set_target_properties(embed launch_cost compile_time PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_test(NAME embed COMMAND embed kernels/softmax.tile)
add_test(NAME launch_cost COMMAND launch_cost)
add_test(NAME compile_time COMMAND compile_time kernels/softmax.tile softmax sm_90 T=e4m3 TS=128)
set_tests_properties(embed launch_cost compile_time PROPERTIES
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} ENVIRONMENT ${simulated})
set_property(TEST launch_cost APPEND PROPERTY ENVIRONMENT SIMCUDA_EXECUTE=0)
set_property(TEST embed PROPERTY PASS_REGULAR_EXPRESSION
  "^0.0321 0.0871 0.2369 0.6439\n0.2500 0.2500 0.2500 0.2500\n$")

add_test(NAME symbols COMMAND ${CMAKE_COMMAND} -D NM=${CMAKE_NM} -D LIBRARY=$<TARGET_FILE:tilec_shared>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake)
