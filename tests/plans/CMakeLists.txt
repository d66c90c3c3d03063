tilec_add_pytest(plans . SAMPLED)
