set(example ${PROJECT_SOURCE_DIR}/examples/llama)
add_executable(llama ${example}/checkpoint.c ${example}/llama.c)
target_link_libraries(llama PRIVATE tilec_static jansson::jansson)
set_target_properties(llama PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(TARGET tilec_native AND NOT TILEC_SANITIZE)
  tilec_add_pytest(llama . FRAMEWORKS ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
