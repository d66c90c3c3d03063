/* A linked list, since a search comes only before a load, which takes far longer. */
#include "runtime/cuda/code_cache.h"

#include "runtime/hash_table.h"
#include "runtime/locks.h"

#include <stdlib.h>

static SharedCode *all;

SharedCode *code_find(unsigned long long context_id, const char *bytes, size_t size)
{
    uint64_t hash = hash_bytes(0, bytes, size);
    pthread_mutex_lock(&list_mutex);
    SharedCode *code = all;
    while (code && (code->hash != hash || code->context_id != context_id || code->size != size ||
                    memcmp(code->bytes, bytes, size) != 0))
        code = code->next;
    if (code)
        code->users++;
    pthread_mutex_unlock(&list_mutex);
    return code;
}

/* A library outlasts any context. */
static void unload_code(CUmodule module, CUlibrary library, bool context_is_alive)
{
    if (library)
        driver.cuLibraryUnload(library);
    else if (context_is_alive)
        driver.cuModuleUnload(module);
}

SharedCode *code_add(unsigned long long context_id, const char *bytes, size_t size, CUmodule module,
                     CUlibrary library)
{
    SharedCode *code = malloc(sizeof *code + size);
    if (!code) {
        unload_code(module, library, true);
        return NULL;
    }
    *code = (SharedCode){.link = &all,
                         .context_id = context_id,
                         .users = 1,
                         .module = module,
                         .library = library,
                         .hash = hash_bytes(0, bytes, size),
                         .size = size};
    memcpy(code->bytes, bytes, size);
    pthread_mutex_lock(&list_mutex);
    code->next = all;
    if (all)
        all->link = &code->next;
    all = code;
    pthread_mutex_unlock(&list_mutex);
    return code;
}

static bool drop_user(SharedCode *code)
{
    pthread_mutex_lock(&list_mutex);
    bool was_last = --code->users == 0;
    if (was_last) {
        *code->link = code->next;
        if (code->next)
            code->next->link = code->link;
    }
    pthread_mutex_unlock(&list_mutex);
    return was_last;
}

void code_release(SharedCode *code, bool context_is_alive)
{
    if (!code || !drop_user(code))
        return;
    unload_code(code->module, code->library, context_is_alive);
    free(code);
}
