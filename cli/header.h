/* A compiled module as a header for C and C++. */
#ifndef CLI_HEADER_H
#define CLI_HEADER_H

#include "cli/command.h"

/* `command->module` must be `ptx`, opened. Names start with the stem of `path`. */
void put_header(Text *out, Command *command, const char *path, Text ptx);

#endif
