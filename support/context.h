/* The state of one compilation: the arena that owns its memory, and the way out when it fails.
 *
 *     Context c = {0};
 *     if (protect(&c, compile, &job) != FAILURE_NONE)
 *         show(c.message);
 *     arena_release(&c.arena);
 *
 * Code under protect() holds arena memory only, so it can fail from any depth. */
#ifndef SUPPORT_CONTEXT_H
#define SUPPORT_CONTEXT_H

#include "support/arena.h"
#include "support/source.h"

#include <setjmp.h>
#include <stdbool.h>
#include <stdnoreturn.h>

#define PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef enum {
    FAILURE_NONE,
    FAILURE_SOURCE,    /* the program is wrong */
    FAILURE_FIT,       /* its tiles do not fit the target */
    FAILURE_MEMORY,    /* the host is out of memory */
    FAILURE_INTERNAL,  /* the compiler is wrong */
    FAILURE_CANCELLED, /* the caller asked to stop */
} Failure;

enum { MESSAGE_SIZE = 8192 };

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE } Severity;

/* Hears each diagnostic as it is made. `text` has no place or excerpt, and does not last. */
typedef void Listener(void *data, Loc loc, Severity severity, const char *text);

struct Context {
    Arena arena;
    jmp_buf *on_failure;
    Failure failure;
    bool color;         /* diagnostics carry terminal escapes */
    Listener *listener; /* may be NULL */
    void *listener_data;
    size_t message_length;
    char message[MESSAGE_SIZE]; /* the diagnostics so far; reporting allocates nothing */
};

/* Runs `body`, and returns how it failed. Calls nest. */
Failure protect(Context *c, void (*body)(Context *, void *), void *data);
/* Drops the failure and the diagnostics, so that something else can be tried. */
void forget_failure(Context *c);

/* Each appends "FILE:LINE:COL: error: ..." (or "warning:", or "note:"), then the line and a caret.
 * With no source in `loc`, it is the "error: ..." line alone. */
void error_at(Context *c, Loc loc, const char *format, ...) PRINTF(3, 4);
void warning_at(Context *c, Loc loc, const char *format, ...) PRINTF(3, 4);
void note_at(Context *c, Loc loc, const char *format, ...) PRINTF(3, 4);
/* Leaves for the innermost protect(). */
noreturn void unwind(Context *c, Failure failure);
/* error_at(), then unwind(FAILURE_SOURCE). */
noreturn void fail_at(Context *c, Loc loc, const char *format, ...) PRINTF(3, 4);
noreturn void fail_internal(Context *c, const char *format, ...) PRINTF(2, 3);

/* The compiler's assert. */
#define CHECK(c, condition) \
    ((condition) ? (void)0 : fail_internal(c, "%s: `%s` does not hold", __func__, #condition))

/* Zeroed, never NULL, alive as long as the arena. */
void *allocate(Context *c, size_t count, size_t size);
#define NEW(c, T) ((T *)allocate(c, 1, sizeof(T)))
#define NEW_ARRAY(c, T, count) ((T *)allocate(c, (size_t)(count), sizeof(T)))
char *format_string(Context *c, const char *format, ...) PRINTF(2, 3);

/* A growing array in the arena; zero is empty.   LIST(Op *) ops = {0};  PUSH(c, ops, op); */
#define LIST(T)              \
    struct {                 \
        T *items;            \
        int count, capacity; \
    }
#define PUSH(c, list, ...)                                                               \
    ((list).items =                                                                      \
         reserve(c, (list).items, (list).count, &(list).capacity, sizeof *(list).items), \
     (list).items[(list).count++] = (__VA_ARGS__))
/* Returns `items`, or a larger copy, with room for one more than `count`. */
void *reserve(Context *c, void *items, int count, int *capacity, size_t size);

#endif
