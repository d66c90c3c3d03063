# cmake -DFOLDER=kernels -DOUTPUT=shipped_tables.c -P Embed.cmake
#
# Writes the tables of frontend/shipped.h: the text of every .tile file under FOLDER, and the name
# of every kernel that starts a line in one.
file(GLOB_RECURSE paths RELATIVE ${FOLDER} ${FOLDER}/*.tile)
set(index 0)
foreach(path IN LISTS paths)
  file(READ ${FOLDER}/${path} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND texts "static const unsigned char text_${index}[] = {${bytes}0};\n")
  string(APPEND files
    "    {SHIPPED_FOLDER \"${path}\", (const char *)text_${index}, sizeof text_${index} - 1},\n")

  file(READ ${FOLDER}/${path} text)
  string(REGEX MATCHALL "\nkernel +[A-Za-z0-9_]+" names "\n${text}")
  list(TRANSFORM names REPLACE "\nkernel +(.*)" "    {\"\\1\", &shipped_files[${index}]},\n")
  list(APPEND kernels ${names})
  math(EXPR index "${index} + 1")
endforeach()
list(SORT kernels)
list(JOIN kernels "" kernels)

file(WRITE ${OUTPUT} "#include \"frontend/shipped.h\"\n\n${texts}\n"
  "const ShippedFile shipped_files[] = {\n${files}    {0},\n};\n\n"
  "const ShippedKernel shipped_kernels[] = {\n${kernels}    {0},\n};\n")
