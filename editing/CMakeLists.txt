add_library(tilec_editing OBJECT check.c describe.c layout.c names.c)
