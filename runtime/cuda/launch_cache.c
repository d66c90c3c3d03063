/* A two-way table of sequence-locked slots. A slot is a count, a key and a plan, all in atomic
 * words. A writer makes the count odd, fills the slot and makes it even again; a reader trusts what
 * it read only if the count was even and has not moved. */
#include "runtime/cuda/launch_cache.h"

#include <stdatomic.h>

enum { SLOT_BITS = 7, PLAN_HEAD = 6 };

typedef _Atomic uint64_t Word;

struct LaunchCache {
    int symbol_count;
    size_t slot_words;
    Word words[];
};

static uint64_t scalar_key(const TileArg *arg, bool decides)
{
    return decides ? arg->value.u : arg->kind == TILE_ARG_FLOAT ? 0 : scalar_digest(arg->value.u);
}

void make_key(CallKey *key, const Arguments *arguments, uint64_t context_id, uint64_t scalars,
              const void *tuning)
{
    /* Facts look at an address modulo 16 elements of at most 8 bytes. */
    const uint64_t address_mask = (8 << MAX_ALIGN_LOG2) - 1;
    uint64_t *word = key->words;
    *word++ = context_id;
    *word++ = scalars;
    *word++ = (uintptr_t)tuning;
    *word++ = arguments->overlapping;
    for (int i = 0; i < arguments->count; i++) {
        const Argument *arg = &arguments->args[i];
        if (arguments->params[i].kind == TILE_PARAM_SCALAR) {
            *word++ = arg->given ? arguments->passed[i].kind : TILE_ARG_NONE;
            *word++ = arg->given ? scalar_key(&arguments->passed[i], scalars >> i & 1) : 0;
            continue;
        }
        uint64_t folds = (uint64_t)arg->fold_count | (all_jumps(arg) & address_mask) << 8;
        *word++ =
            arg->given ? 1 | arg->elem << 8 | (arg->bits & address_mask) << 16 | folds << 24 : 0;
        for (int axis = 0; axis < arguments->params[i].rank; axis++) {
            *word++ = (uint64_t)arg->extents[axis];
            *word++ = (uint64_t)arg->strides[axis];
        }
    }
    key->length = (int)(word - key->words);
    /* A sum of products, not a chain of them, so that the multiplications overlap. */
    uint64_t hash = 0, factor = 0x9e3779b97f4a7c15;
    for (int i = 0; i < key->length; i++, factor += 0x6a09e667f3bcc90a)
        hash += key->words[i] * factor;
    key->hash = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9;
}

LaunchCache *launch_cache_new(Arena *arena, int key_length, int symbol_count)
{
    size_t slot_words = 1 + (size_t)key_length + PLAN_HEAD + (size_t)symbol_count;
    LaunchCache *cache =
        arena_alloc(arena, sizeof *cache + (slot_words * sizeof(Word) << SLOT_BITS));
    if (cache) {
        cache->symbol_count = symbol_count;
        cache->slot_words = slot_words;
    }
    return cache;
}

static size_t slot_offset(const LaunchCache *cache, const CallKey *key, int way)
{
    return (key->hash >> (64 - SLOT_BITS * (way + 1))) % (1 << SLOT_BITS) * cache->slot_words;
}

static uint64_t get(const Word *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

static void set(Word *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}

static bool read_slot(const LaunchCache *cache, const Word *slot, const CallKey *key,
                      LaunchPlan *plan)
{
    const Word *at = slot + 1;
    uint64_t count = get(slot);
    if (count == 0 || count % 2)
        return false;
    uint64_t difference = 0;
    for (int i = 0, length = key->length; i < length; i++)
        difference |= get(at++) ^ key->words[i];
    if (difference)
        return false;
    plan->loaded = (const Loaded *)(uintptr_t)get(at++);
    plan->blocks = (int64_t)get(at++);
    plan->height = (uint32_t)get(at++);
    plan->depth = (uint32_t)get(at++);
    plan->cleared = get(at++);
    plan->rest = (TileKernel *)(uintptr_t)get(at++);
    for (int i = 0; i < cache->symbol_count; i++)
        plan->symbols[i] = (int64_t)get(at++);
    return get(slot) == count;
}

bool launch_cache_find(const LaunchCache *cache, const CallKey *key, LaunchPlan *plan)
{
    return read_slot(cache, cache->words + slot_offset(cache, key, 0), key, plan) ||
           read_slot(cache, cache->words + slot_offset(cache, key, 1), key, plan);
}

void launch_cache_add(LaunchCache *cache, const CallKey *key, const LaunchPlan *plan)
{
    /* The way that has been written less often: two keys that collide soon part. */
    Word *first = cache->words + slot_offset(cache, key, 0);
    Word *second = cache->words + slot_offset(cache, key, 1);
    Word *slot = get(first) <= get(second) ? first : second, *at = slot + 1;
    uint64_t count = get(slot);
    if (count % 2 || !atomic_compare_exchange_strong(slot, &count, count + 1))
        return;
    for (int i = 0; i < key->length; i++)
        set(at++, key->words[i]);
    set(at++, (uintptr_t)plan->loaded);
    set(at++, (uint64_t)plan->blocks);
    set(at++, plan->height);
    set(at++, plan->depth);
    set(at++, plan->cleared);
    set(at++, (uintptr_t)plan->rest);
    for (int i = 0; i < cache->symbol_count; i++)
        set(at++, (uint64_t)plan->symbols[i]);
    set(slot, count + 2);
}
