# The other folders run on the main targets. These are the parts that differ most on the rest.
tilec_add_pytest(targets . IN_PROCESS
  ARGS --devices=sim:sm_80,sim:sm_89:ptx --ignore=tests/targets/test_scaled_products.py)
tilec_add_pytest(scaled_products test_scaled_products.py IN_PROCESS
  ARGS --devices=cpu,sim:sm_90a,sim:sm_120f,sim:sm_120f:native,gpu:sm_90a)
if(NOT TILEC_SANITIZE)
  tilec_add_pytest(sm_80 ../accuracy/test_conversions.py
    ARGS tests/golden/test_mma.py tests/golden/test_attention.py --devices=sim:sm_80)
endif()
