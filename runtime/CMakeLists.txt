add_library(tilec_runtime OBJECT
  error.c formatting.c gradient.c hash_table.c kernel.c locks.c module.c shipped.c targets.c
  bind/arguments.c bind/batches.c bind/bind.c bind/choose.c bind/clearing.c bind/facts.c
  bind/lists.c bind/mismatch.c bind/overlap.c
  choose/ahead.c choose/anchors.c choose/compiled.c choose/portfolio.c choose/profiles.c choose/samples.c
  choose/search.c choose/settled.c
  compile/ahead.c compile/compile.c compile/explain.c compile/interpret.c
  cuda/batch.c cuda/code_cache.c
  cuda/context_guard.c cuda/context_state.c cuda/device.c cuda/driver.c cuda/launch.c
  cuda/launch_cache.c cuda/load.c cuda/memory.c cuda/streams.c cuda/tables.c cuda/workspace.c
  format/description.c format/description_read.c format/description_write.c format/image.c
  format/summary.c
  sequence/links.c sequence/sequence.c
  tune/file.c tune/records.c tune/timing.c tune/tune.c)
target_compile_definitions(tilec_runtime PRIVATE TILEC_VERSION="${PROJECT_VERSION}")
target_link_libraries(tilec_runtime PUBLIC m pthread ${CMAKE_DL_LIBS})

set(layers tilec_support tilec_ir tilec_frontend tilec_backend tilec_runtime)
foreach(layer IN LISTS layers)
  list(APPEND objects $<TARGET_OBJECTS:${layer}>)
endforeach()

add_library(tilec_shared SHARED ${objects})
target_link_libraries(tilec_shared PRIVATE m pthread ${CMAKE_DL_LIBS})
set_target_properties(tilec_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# An archive shows every symbol that its members share. So they are joined into one object first,
# in which all but the public ones can be made local.
add_custom_command(OUTPUT tilec.o
  COMMAND ${CMAKE_LINKER} -r -o joined.o ${objects}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden joined.o tilec.o
  DEPENDS ${layers} ${objects} BYPRODUCTS joined.o COMMAND_EXPAND_LISTS VERBATIM)
add_library(tilec_static STATIC tilec.o)
target_link_libraries(tilec_static INTERFACE m pthread ${CMAKE_DL_LIBS})

foreach(library tilec_shared tilec_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tilec LINKER_LANGUAGE C
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
