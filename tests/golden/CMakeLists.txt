# A sanitized build checks the compiler's own memory, for which a part of the devices is enough.
if(TILEC_SANITIZE)
  tilec_add_pytest(golden . IN_PROCESS SAMPLED
    ARGS --devices=cpu,sim:sm_90a,sim:sm_120:ptx --ignore=tests/golden/test_assembly.py)
  return()
endif()

foreach(devices cpu sim:sm_90 sim:sm_90a sim:sm_120 sim:sm_90a:ptx sim:sm_120:ptx gpu)
  string(REPLACE ":" "_" name golden_${devices})
  tilec_add_pytest(${name} . ARGS --devices=${devices} --ignore=tests/golden/test_assembly.py)
endforeach()
set_tests_properties(golden_gpu PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")
tilec_add_pytest(assembly test_assembly.py)
set_tests_properties(assembly PROPERTIES COST 200) # The longest start first.
