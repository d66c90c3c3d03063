/* The library's locks, which a forked child finds open.
 *
 * A fork copies a lock that another thread holds, but not the thread that would release it. Making
 * the fork wait would hold it up for a whole JIT compilation, and could deadlock with the driver's
 * own handlers. So whatever a Lock guards is published by one atomic store once it is complete, and
 * the child simply takes the lock back. */
#ifndef RUNTIME_LOCKS_H
#define RUNTIME_LOCKS_H

#include "support/context.h"

#include <pthread.h>

typedef struct Lock Lock;
struct Lock {
    pthread_mutex_t mutex;
    Context *store; /* where its holders allocate; may be NULL */
    Lock *next, **link;
};

void lock_init(Lock *lock, Context *store);
void lock_destroy(Lock *lock);

static inline void lock_acquire(Lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
}

static inline void lock_release(Lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
}

/* For opening the driver, and for retaining a primary context. */
extern Lock driver_lock;
/* For the process's linked lists. A fork does wait for this one, so its holder calls nothing that
 * can block. */
extern pthread_mutex_t list_mutex;

#endif
