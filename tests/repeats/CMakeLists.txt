if(TILEC_SANITIZE) # The one left out compiles every shipped file whole.
  tilec_add_pytest(repeats . IN_PROCESS SAMPLED ARGS --devices=sim:sm_90a -k "not is_left_out")
else()
  tilec_add_pytest(repeats . ARGS --devices=sim:sm_90,sim:sm_90a,sim:sm_120:ptx,sim:sm_90a:linked,gpu)
endif()
