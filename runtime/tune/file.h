/* The tuning file; docs/tuning.md is the specification. After a header, each line is one record:
 *
 *     tilec tuning 1
 *     scale | NVIDIA H200, 132 SMs, sm_90a | x=4096:f32 | N=256 | 2150 ns | tilec 0.1.0 | ...
 *
 * A line ends with a checksum of its own and depends on no other, so files can be joined, sorted
 * and merged with tools for text. White space and line ends are not part of what is checked. */
#ifndef RUNTIME_TUNE_FILE_H
#define RUNTIME_TUNE_FILE_H

#include "runtime/error.h"

enum { TUNING_FILE_VERSION = 1 };

typedef enum {
    FIELD_KERNEL,
    FIELD_CARD,
    FIELD_CALL,
    FIELD_CHOICE, /* every static value, and then "split:N" */
    FIELD_TIME,
    FIELD_TILEC,
    FIELD_SOURCE,
    FIELD_COUNT
} Field;

typedef struct Record Record;
struct Record {
    const Record *next;
    const char *fields[FIELD_COUNT]; /* words, one space apart */
    int line;                        /* in its file */
    /* Of one that this process measured: the handle that tuning returned, which alone heeds it, and
     * those of its static values that were not in the race. Both are NULL for any other. */
    const TileKernel *owner;
    const char *given;
};

typedef LIST(Record) Records;

/* Reads a whole file into `c`. Any damage is an error. */
TileStatus read_tuning_file(Context *c, const char *path, Records *records, TileError *error);
/* Adds records to the file, or makes it. Each replaces those of its kernel, card, call and given
 * values. Damaged lines are dropped, and all others stay. After a failure the file is as it was. */
TileStatus merge_tuning_file(const char *path, const Records *records, TileError *error);

/* `text` as a field: no bar, no control character, and single spaces between its words. */
char *as_field(Context *c, const char *text, size_t size);
/* What follows `prefix` in the first word that starts with it, up to the field's end; or NULL. */
const char *find_word(const char *field, const char *prefix, size_t prefix_size);
/* Whether each of `words` is in `field`. */
bool has_words(const char *field, const char *words);

#endif
