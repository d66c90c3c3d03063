add_library(tilec_editing OBJECT layout.c)
