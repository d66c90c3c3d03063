if(TILEC_SANITIZE) # The one left out compiles every file once for each optimisation.
  tilec_add_pytest(plans . SAMPLED ARGS -k "not each_optimisation")
else()
  tilec_add_pytest(plans .)
endif()
