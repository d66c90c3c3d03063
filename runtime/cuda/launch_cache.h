/* A kernel's recent calls. Choosing among a hundred variants takes microseconds, and a launch has
 * well under one to spare; but the choice depends only on shapes, alignment and overlap, which
 * repeat. Threads share the table with no lock, and a hit writes nothing. */
#ifndef RUNTIME_CUDA_LAUNCH_CACHE_H
#define RUNTIME_CUDA_LAUNCH_CACHE_H

#include "runtime/format/description.h"

typedef struct LaunchCache LaunchCache;
typedef struct Loaded Loaded;

/* All that the choice can depend on. Its length is the same for all calls of a kernel. */
typedef struct {
    int length;
    uint64_t hash;
    uint64_t words[4 + MAX_PARAMS * (2 + 2 * MAX_RANK)];
} CallKey;

/* What a launch needs besides the arguments themselves. */
typedef struct {
    const Loaded *loaded;
    int64_t blocks;         /* of the physical launch */
    uint32_t height, depth; /* its extents along the second and third axes */
    uint64_t cleared;       /* bit i: array i is zeroed first, even if there are no blocks */
    TileKernel *rest;       /* a gradient to launch afterwards, or NULL */
    int64_t symbols[MAX_SYMBOLS];
    bool is_held_back; /* only of an entry that follows: it starts in the ordinary way all the same
                        */
} LaunchPlan;

/* Bit i of `scalars` says that parameter i's value counts. `tuning` changes as records are added.
 */
void make_key(CallKey *key, const Arguments *arguments, uint64_t context_id, uint64_t scalars,
              const void *tuning);
/* For keys of this length, and plans of so many symbols. NULL if there is no memory. */
LaunchCache *launch_cache_new(Arena *arena, int key_length, int symbol_count);
bool launch_cache_find(const LaunchCache *cache, const CallKey *key, LaunchPlan *plan);
/* May do nothing. */
void launch_cache_add(LaunchCache *cache, const CallKey *key, const LaunchPlan *plan);

#endif
