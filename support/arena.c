/* Small allocations are cut from chunks, and zeroed as they are cut, so a page is touched only when
 * it is used. A large one is a chunk of its own. Chunks form a stack, newest first, which is what
 * makes a rewind possible.
 *
 * Chunks grow quickly. glibc gives freed memory back to the system once there is
 * twice the largest block, and faulting it in again would take half of the next compilation's time.
 */
#include "support/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define POISON_UNUSED_BYTES
#endif
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(POISON_UNUSED_BYTES)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum {
    ALIGNMENT = alignof(max_align_t),
    FIRST_SIZE = 60 << 10,
    SECOND_SIZE = 1 << 20,
    LAST_SIZE = 4 << 20
};
enum { LARGE_SIZE = FIRST_SIZE / 4 };

struct ArenaChunk {
    ArenaChunk *older;
    size_t size; /* 0 if it is one allocation's own */
    alignas(max_align_t) char bytes[];
};

static void push(ArenaChunk **stack, ArenaChunk *chunk)
{
    chunk->older = *stack;
    *stack = chunk;
}

static ArenaChunk *pop(ArenaChunk **stack)
{
    ArenaChunk *chunk = *stack;
    *stack = chunk->older;
    return chunk;
}

static void *alloc_large(Arena *arena, size_t size)
{
    ArenaChunk *chunk = size < PTRDIFF_MAX / 2 ? calloc(1, sizeof *chunk + size) : NULL;
    if (!chunk)
        return NULL;
    push(&arena->chunk, chunk);
    return chunk->bytes;
}

static size_t next_size(const ArenaChunk *chunk)
{
    while (chunk && !chunk->size)
        chunk = chunk->older;
    return !chunk ? FIRST_SIZE : chunk->size == FIRST_SIZE ? SECOND_SIZE : LAST_SIZE;
}

void *arena_alloc(Arena *arena, size_t size)
{
    if (size > LARGE_SIZE)
        return alloc_large(arena, size);
    size_t padded = size ? (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    if (!arena->next || padded > (size_t)(arena->end - arena->next)) {
        size_t room = arena->spare ? arena->spare->size : next_size(arena->chunk);
        ArenaChunk *chunk = arena->spare ? pop(&arena->spare) : malloc(sizeof *chunk + room);
        if (!chunk)
            return NULL;
        chunk->size = room;
        push(&arena->chunk, chunk);
        arena->next = chunk->bytes;
        arena->end = chunk->bytes + room;
        ASAN_POISON_MEMORY_REGION(chunk->bytes, room);
    }
    char *memory = arena->next;
    arena->next += padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memset(memory, 0, size);
}

void arena_rewind(Arena *arena, Arena mark)
{
    while (arena->chunk != mark.chunk) {
        ArenaChunk *chunk = pop(&arena->chunk);
        if (chunk->size) {
            ASAN_POISON_MEMORY_REGION(chunk->bytes, chunk->size);
            push(&arena->spare, chunk);
        } else {
            free(chunk);
        }
    }
    arena->next = mark.next;
    arena->end = mark.end;
    if (mark.next)
        ASAN_POISON_MEMORY_REGION(mark.next, (size_t)(mark.end - mark.next));
}

void arena_release(Arena *arena)
{
    arena_rewind(arena, (Arena){0});
    while (arena->spare)
        free(pop(&arena->spare));
}
