/* Filling a TileError, which may be NULL. Nothing here allocates. */
#ifndef RUNTIME_ERROR_H
#define RUNTIME_ERROR_H

#include "runtime/tilec.h"
#include "support/context.h"

#include <stdarg.h>

/* Returns the status of a step that fails. Only for functions that hold nothing at that point. */
#define TRY(step)                   \
    do {                            \
        TileStatus failed = (step); \
        if (failed)                 \
            return failed;          \
    } while (0)

static inline TileStatus error_clear(TileError *error)
{
    if (error) {
        error->code = TILE_OK;
        error->driver_code = 0;
        error->message[0] = '\0';
    }
    return TILE_OK;
}

/* Each returns the error's code. */
TileStatus error_set(TileError *error, TileStatus code, const char *format, ...) PRINTF(3, 4);
TileStatus error_no_memory(TileError *error);
TileStatus error_null(TileError *error, const char *function, const char *parameter);
/* "cannot `verb` `path`", and what the errno `cause` means. */
TileStatus error_file(TileError *error, const char *verb, const char *path, int cause);
/* Ends a public function: clears the error, or puts "subject: " before a message that has no place
 * in the source. */
TileStatus error_conclude(TileError *error, TileStatus status, const char *subject);

void error_append(TileError *error, const char *format, ...) PRINTF(2, 3);
void error_append_list(TileError *error, const char *format, va_list args) PRINTF(2, 0);

/* protect(), with the failure moved from the context to `error`. */
TileStatus attempt(Context *c, void (*body)(Context *, void *), void *data, TileError *error);

#endif
