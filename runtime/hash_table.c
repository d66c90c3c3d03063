/* Open addressing, at most half full. To grow, it publishes new slots and leaves the old ones in
 * the arena, where a reader may still be searching them. */
#include "runtime/hash_table.h"

#include <stdatomic.h>
#include <string.h>

typedef struct {
    uint64_t hash; /* written before `item`, and read after it */
    _Atomic(void *) item;
} Slot;

struct HashSlots {
    size_t capacity; /* a power of two */
    Slot at[];
};

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + done, MIN(size - done, sizeof word));
        hash = (hash + word + 1) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    return hash;
}

uint64_t hash_string(uint64_t hash, const char *string)
{
    return hash_bytes(hash, string, strlen(string) + 1);
}

void *table_find(const HashTable *table, uint64_t hash,
                 bool (*matches)(const void *item, const void *key), const void *key)
{
    const HashSlots *slots = atomic_load(&table->slots);
    for (uint64_t i = hash; slots; i++) {
        const Slot *slot = &slots->at[i & (slots->capacity - 1)];
        void *item = atomic_load(&slot->item);
        if (!item || (slot->hash == hash && matches(item, key)))
            return item;
    }
    return NULL;
}

static void insert(HashSlots *slots, uint64_t hash, void *item)
{
    size_t mask = slots->capacity - 1, i = hash & mask;
    while (atomic_load(&slots->at[i].item))
        i = (i + 1) & mask;
    slots->at[i].hash = hash;
    atomic_store(&slots->at[i].item, item);
}

static HashSlots *grow(Context *c, const HashSlots *old)
{
    size_t capacity = old ? 2 * old->capacity : 8;
    HashSlots *slots = allocate(c, 1, sizeof *slots + capacity * sizeof(Slot));
    slots->capacity = capacity;
    for (size_t i = 0; old && i < old->capacity; i++) {
        void *item = atomic_load(&old->at[i].item);
        if (item)
            insert(slots, old->at[i].hash, item);
    }
    return slots;
}

void table_add(Context *c, HashTable *table, uint64_t hash, void *item)
{
    HashSlots *slots = atomic_load(&table->slots);
    if (!slots || 2 * (table->count + 1) > slots->capacity)
        slots = grow(c, slots);
    table->count++;
    insert(slots, hash, item);
    atomic_store(&table->slots, slots);
}
