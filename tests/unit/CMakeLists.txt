tilec_add_cmocka(support SOURCES support.c LIBRARIES tilec_support)
tilec_add_cmocka(elements SOURCES elements.c LIBRARIES tilec_support tilec_ir)
tilec_add_cmocka(intervals SOURCES intervals.c LIBRARIES tilec_support tilec_ir)
tilec_add_cmocka(passes SOURCES passes.c LIBRARIES tilec_support tilec_ir tilec_frontend)
tilec_add_cmocka(indices SOURCES indices.c LIBRARIES tilec_support tilec_ir tilec_frontend)
tilec_add_cmocka(schedules SOURCES schedules.c
  LIBRARIES tilec_support tilec_ir tilec_frontend tilec_backend)
