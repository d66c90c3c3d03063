cmake_minimum_required(VERSION 3.21)
project(user C CXX)
find_package(tilec 0.1 REQUIRED)

add_executable(in_c main.c)
tilec_add_module(in_c ops.tile DEFINES N=4,8 IMPORT_DIRS .)

configure_file(main.c main.cpp COPYONLY)
add_executable(in_cxx main.cpp)
tilec_add_module(in_cxx ops.tile NAME ops KERNEL scale ARCH sm_90a DEFINES N=8 STATIC)
