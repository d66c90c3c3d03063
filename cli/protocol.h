/* The Language Server Protocol's forms of messages, places and files. */
#ifndef CLI_PROTOCOL_H
#define CLI_PROTOCOL_H

#include "cli/tensor.h"

#include <jansson.h>

/* False at the end of standard input. `message` is NULL if it is not JSON. Broken framing fails. */
bool receive_message(Context *c, json_t **message);
/* Takes over `message`. */
void send_message(json_t *message);

/* A position has a line and a count of UTF-16 units. Past its line's end, it is that end. */
uint32_t offset_of(const Source *source, const json_t *position);
json_t *range_of(Loc loc);

/* A URI that is not a file's gives a name with no folder. */
const char *path_of(Context *c, const char *uri);
/* NULL if there is no such file, as for a shipped one. */
const char *uri_of(Context *c, const char *path);

/* Text that is not UTF-8 has `?` for all but its ASCII. */
json_t *string_of(Context *c, const char *text);

#endif
