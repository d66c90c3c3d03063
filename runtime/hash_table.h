/* A set that only grows. One thread at a time may add to it, while any others search with no lock.
 * The caller hashes its keys, and says what matches. */
#ifndef RUNTIME_HASH_TABLE_H
#define RUNTIME_HASH_TABLE_H

#include "support/context.h"

typedef struct HashSlots HashSlots;

/* Zero is empty. */
typedef struct {
    _Atomic(HashSlots *) slots;
    size_t count;
} HashTable;

/* `hash` is 0, or the result for the bytes that come before these. */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
uint64_t hash_string(uint64_t hash, const char *string);

/* NULL if no item that was added under `hash` matches. */
void *table_find(const HashTable *table, uint64_t hash,
                 bool (*matches)(const void *item, const void *key), const void *key);
/* Other threads see the item at once, so nothing that could rewind the arena may follow. */
void table_add(Context *c, HashTable *table, uint64_t hash, void *item);

#endif
