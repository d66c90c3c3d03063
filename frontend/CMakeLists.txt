bison_target(parser syntax/parser.y ${CMAKE_CURRENT_BINARY_DIR}/parser.c
             DEFINES_FILE ${CMAKE_CURRENT_BINARY_DIR}/parser.h
             COMPILE_FLAGS "-Wall -Wno-precedence -Werror=conflicts-sr -Werror=conflicts-rr")
flex_target(lexer syntax/lexer.l ${CMAKE_CURRENT_BINARY_DIR}/lexer.c)
add_flex_bison_dependency(lexer parser)
set_source_files_properties(${FLEX_lexer_OUTPUTS} ${BISON_parser_OUTPUT_SOURCE} PROPERTIES
  COMPILE_OPTIONS "-Wno-unused-function;-Wno-unused-parameter;-Wno-unused-but-set-variable"
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

set(embed ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
file(GLOB_RECURSE shipped CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.tile)
add_custom_command(OUTPUT shipped_tables.c
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/kernels -DOUTPUT=shipped_tables.c -P ${embed}
  DEPENDS ${embed} ${shipped} ${PROJECT_SOURCE_DIR}/kernels COMMENT "Embedding kernels/" VERBATIM)

add_library(tilec_frontend OBJECT
  ${FLEX_lexer_OUTPUTS} ${BISON_parser_OUTPUTS} shipped_tables.c
  syntax/encoding.c syntax/hints.c syntax/literal.c syntax/name_map.c syntax/outline.c
  syntax/program.c syntax/slips.c syntax/tree.c
  variants/define.c variants/gradient.c variants/inference.c variants/ladder.c
  variants/list.c variants/ragged.c variants/signature.c variants/terms.c
  elaborate/access.c elaborate/advice.c elaborate/call.c elaborate/control.c elaborate/derive.c
  elaborate/exact.c elaborate/expression.c elaborate/length.c elaborate/members.c
  elaborate/kernel.c elaborate/operand.c elaborate/operator.c elaborate/region.c elaborate/report.c
  elaborate/recovery.c elaborate/scope.c elaborate/statement.c elaborate/view.c
  builtins/math.c builtins/memory.c builtins/merge.c builtins/meta.c builtins/mma.c builtins/reduce.c
  builtins/parts.c builtins/ptx.c builtins/ptx_text.c
  builtins/scales.c
  builtins/shape.c builtins/sort.c builtins/table.c)
