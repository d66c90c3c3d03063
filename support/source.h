/* Source files, and byte ranges in them. */
#ifndef SUPPORT_SOURCE_H
#define SUPPORT_SOURCE_H

#include <stdint.h>

typedef struct Context Context;

typedef struct {
    const char *name, *text; /* both end in NUL */
    uint32_t size;
    int index; /* among the files of its program, from 0 */
    uint32_t line_count;
    const uint32_t *line_starts;
} Source;

/* `source` is NULL where there is no place to point at. */
typedef struct {
    const Source *source;
    uint32_t begin, end;
} Loc;

/* What an `import` led to. `name` is the first path by which that file was reached. */
typedef struct {
    const char *path, *name, *text;
    uint32_t size;
} Import;

typedef struct {
    int count;
    const Import *items;
} Imports;

/* Copies `name` and `text` into the arena. */
Source *source_new(Context *c, const char *name, const char *text, uint32_t size, int index);
/* Both count from 1; columns count characters, not bytes. */
int loc_line(Loc loc);
int loc_column(Loc loc);

#endif
