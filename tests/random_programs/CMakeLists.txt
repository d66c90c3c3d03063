tilec_add_pytest(random_programs test_random_programs.py IN_PROCESS)
set_tests_properties(random_programs PROPERTIES COST 100) # The longest start first.
