tilec_add_pytest(accuracy . IN_PROCESS SAMPLED ARGS --devices cpu,sim:sm_90,sim:sm_120:ptx)
