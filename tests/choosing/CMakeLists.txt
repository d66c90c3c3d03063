tilec_add_pytest(choosing . IN_PROCESS ARGS --devices=cpu,sim:sm_90a,sim:sm_120,gpu)
