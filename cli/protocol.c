/* A message is lines of headers, an empty line, and as many bytes of JSON as Content-Length says.
 */
#include "cli/protocol.h"

#include "cli/files.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_MESSAGE_SIZE = 64 << 20 };

bool receive_message(Context *c, json_t **message)
{
    static const char header[] = "Content-Length:";
    char line[256];
    long size = 0;
    do {
        if (!fgets(line, sizeof line, stdin))
            return false;
        if (strncasecmp(line, header, strlen(header)) == 0)
            size = strtol(line + strlen(header), NULL, 10);
    } while (line[strspn(line, "\r\n")]);
    if (size <= 0 || size > MAX_MESSAGE_SIZE)
        FAIL(c, "a message needs a Content-Length from 1 to %d", MAX_MESSAGE_SIZE);
    Arena mark = c->arena;
    char *body = NEW_ARRAY(c, char, size);
    bool is_whole = fread(body, 1, (size_t)size, stdin) == (size_t)size;
    *message = is_whole ? json_loadb(body, (size_t)size, JSON_ALLOW_NUL, NULL) : NULL;
    arena_rewind(&c->arena, mark);
    return is_whole;
}

void send_message(json_t *message)
{
    json_object_set_new(message, "jsonrpc", json_string("2.0"));
    printf("Content-Length: %zu\r\n\r\n", json_dumpb(message, NULL, 0, JSON_COMPACT));
    json_dumpf(message, stdout, JSON_COMPACT);
    fflush(stdout);
    json_decref(message);
}

typedef struct {
    json_int_t line, character;
} Position;

/* Moves past one byte. A character counts at its first, and twice if it needs a surrogate pair. */
static void advance(Position *position, const char *at)
{
    unsigned char byte = (unsigned char)*at;
    if (byte == '\n' || (byte == '\r' && at[1] != '\n'))
        *position = (Position){position->line + 1, 0};
    else
        position->character += ((byte & 0xC0) != 0x80) + (byte >= 0xF0);
}

uint32_t offset_of(const Source *source, const json_t *position)
{
    json_int_t line = json_integer_value(json_object_get(position, "line"));
    json_int_t character = json_integer_value(json_object_get(position, "character"));
    Position here = {0};
    uint32_t offset = 0;
    for (; offset < source->size; offset++) {
        const char *at = source->text + offset;
        if (here.line >= line && (here.character >= character || *at == '\r' || *at == '\n'))
            break;
        advance(&here, at);
    }
    return offset;
}

static json_t *position_of(const Source *source, uint32_t offset)
{
    Position here = {0};
    for (uint32_t i = 0; i < offset && i < source->size; i++)
        advance(&here, source->text + i);
    return json_pack("{sI sI}", "line", here.line, "character", here.character);
}

json_t *range_of(Loc loc)
{
    return json_pack("{so so}", "start", position_of(loc.source, loc.begin), "end",
                     position_of(loc.source, loc.end));
}

const char *path_of(Context *c, const char *uri)
{
    const char *at = starts_with(uri, "file://") ? strchr(uri + strlen("file://"), '/') : NULL;
    if (!at)
        return "<unsaved>";
    char *path = NEW_ARRAY(c, char, strlen(at) + 1);
    for (char *to = path; *at; to++) {
        bool escaped =
            *at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        *to = (char)(escaped ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at);
        at += escaped ? 3 : 1;
    }
    return path;
}

const char *uri_of(Context *c, const char *path)
{
    char whole[PATH_MAX];
    if (!realpath(path, whole))
        return NULL;
    Text uri = {.c = c};
    text_put(&uri, "file://");
    for (const unsigned char *at = (unsigned char *)whole; *at; at++)
        text_printf(&uri, isalnum(*at) || strchr("/-._~", *at) ? "%c" : "%%%02X", *at);
    return uri.data;
}

json_t *string_of(Context *c, const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *plain = format_string(c, "%s", text);
    for (char *at = plain; *at; at++)
        if (*at & 0x80)
            *at = '?';
    return json_string(plain);
}
