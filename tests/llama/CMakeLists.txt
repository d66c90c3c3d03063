set(example ${PROJECT_SOURCE_DIR}/examples/llama)
add_executable(llama ${example}/checkpoint.c ${example}/llama.c)
target_link_libraries(llama PRIVATE tilec_static jansson::jansson)
set_target_properties(llama PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# scripts/test puts PyTorch and transformers in .models, where it can. Without them the tests skip.
if(TARGET tilec_native AND NOT TILEC_SANITIZE)
  if(EXISTS ${PROJECT_SOURCE_DIR}/.models/bin/python3)
    set(TILEC_PYTHON ${PROJECT_SOURCE_DIR}/.models/bin/python3)
  endif()
  tilec_add_pytest(llama . ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
