tilec_add_pytest(gradients . IN_PROCESS ARGS --devices cpu,sim:sm_90a)
