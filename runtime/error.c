/* A message is built in place, in the caller's struct, so running out of memory can be reported. */
#include "runtime/error.h"

#include "support/format.h"

enum { CAPACITY = sizeof((TileError *)0)->message };

const char *tile_status_name(TileStatus status)
{
#define NAME(code) [code] = #code
    static const char *const names[] = {
        NAME(TILE_OK),
        NAME(TILE_ERROR_USAGE),
        NAME(TILE_ERROR_FILE),
        NAME(TILE_ERROR_COMPILE),
        NAME(TILE_ERROR_MODULE),
        NAME(TILE_ERROR_NOT_FOUND),
        NAME(TILE_ERROR_ARGUMENT),
        NAME(TILE_ERROR_ASSERT),
        NAME(TILE_ERROR_NO_DRIVER),
        NAME(TILE_ERROR_NO_GPU),
        NAME(TILE_ERROR_FORKED),
        NAME(TILE_ERROR_ARCH),
        NAME(TILE_ERROR_OLD_DRIVER),
        NAME(TILE_ERROR_JIT),
        NAME(TILE_ERROR_SHARED_LIMIT),
        NAME(TILE_ERROR_THREAD_LIMIT),
        NAME(TILE_ERROR_GRID_LIMIT),
        NAME(TILE_ERROR_FAULT),
        NAME(TILE_ERROR_EARLIER_FAULT),
        NAME(TILE_ERROR_DRIVER),
        NAME(TILE_ERROR_HOST_MEMORY),
        NAME(TILE_ERROR_DEVICE_MEMORY),
        NAME(TILE_ERROR_CANCELLED),
        NAME(TILE_ERROR_INTERNAL),
    };
#undef NAME
    return (unsigned)status < COUNT_OF(names) ? names[status] : "an unknown status";
}

/* Ends a full message with a notice, between two characters. */
static void mark_cut(TileError *error)
{
    static const char notice[] = "\n[the message is cut here]";
    size_t at = CAPACITY - sizeof notice;
    for (bool inside = (error->message[at] & 0xc0) == 0x80; inside && at;) {
        inside = (error->message[--at] & 0xc0) == 0x80;
        error->message[at] = ' ';
    }
    memcpy(error->message + CAPACITY - sizeof notice, notice, sizeof notice);
}

void error_append_list(TileError *error, const char *format, va_list args)
{
    if (!error)
        return;
    size_t length = strlen(error->message);
    if (length + format_list(error->message + length, CAPACITY - length, format, args) >= CAPACITY)
        mark_cut(error);
}

void error_append(TileError *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_append_list(error, format, args);
    va_end(args);
}

TileStatus error_set(TileError *error, TileStatus code, const char *format, ...)
{
    if (!error)
        return code;
    error_clear(error);
    error->code = code;
    memset(error->reserved, 0, sizeof error->reserved);
    va_list args;
    va_start(args, format);
    error_append_list(error, format, args);
    va_end(args);
    return code;
}

TileStatus error_no_memory(TileError *error)
{
    return error_set(error, TILE_ERROR_HOST_MEMORY, "out of host memory");
}

TileStatus error_file(TileError *error, const char *verb, const char *path, int cause)
{
    char reason[128];
    if (strerror_r(cause, reason, sizeof reason))
        reason[0] = '\0';
    return error_set(error, TILE_ERROR_FILE, "cannot %s %s: %s", verb, path, reason);
}

TileStatus error_null(TileError *error, const char *function, const char *parameter)
{
    return error_set(error, TILE_ERROR_USAGE, "%s: `%s` is NULL", function, parameter);
}

static void prepend(TileError *error, const char *subject)
{
    char rest[CAPACITY];
    memcpy(rest, error->message, strlen(error->message) + 1);
    error->message[0] = '\0';
    error_append(error, "%.1024s: %s", subject, rest);
}

TileStatus error_conclude(TileError *error, TileStatus status, const char *subject)
{
    if (!status)
        return error_clear(error);
    if (error && status != TILE_ERROR_COMPILE && status != TILE_ERROR_ASSERT)
        prepend(error, subject);
    return status;
}

TileStatus attempt(Context *c, void (*body)(Context *, void *), void *data, TileError *error)
{
    static const TileStatus codes[] = {
        [FAILURE_SOURCE] = TILE_ERROR_COMPILE,      [FAILURE_FIT] = TILE_ERROR_COMPILE,
        [FAILURE_MEMORY] = TILE_ERROR_HOST_MEMORY,  [FAILURE_INTERNAL] = TILE_ERROR_INTERNAL,
        [FAILURE_CANCELLED] = TILE_ERROR_CANCELLED,
    };
    Failure failure = protect(c, body, data);
    if (!failure)
        return TILE_OK;
    int length = (int)strlen(c->message);
    while (length && c->message[length - 1] == '\n')
        length--;
    if (failure == FAILURE_MEMORY)
        error_no_memory(error);
    else
        error_set(error, codes[failure], "%.*s", length, c->message);
    forget_failure(c);
    return codes[failure];
}
