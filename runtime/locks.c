/* See locks.h. */
#include "runtime/locks.h"

static Lock *locks = &driver_lock;

Lock driver_lock = {PTHREAD_MUTEX_INITIALIZER, .link = &locks};
pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;

void lock_init(Lock *lock, Context *store)
{
    pthread_mutex_lock(&list_mutex);
    *lock = (Lock){PTHREAD_MUTEX_INITIALIZER, store, locks, &locks};
    locks->link = &lock->next;
    locks = lock;
    pthread_mutex_unlock(&list_mutex);
}

/* The driver's lock ends the list and is never destroyed, so any other has a next. */
void lock_destroy(Lock *lock)
{
    pthread_mutex_lock(&list_mutex);
    lock->next->link = lock->link;
    *lock->link = lock->next;
    pthread_mutex_unlock(&list_mutex);
    pthread_mutex_destroy(&lock->mutex);
}

static void before_fork(void)
{
    pthread_mutex_lock(&list_mutex);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&list_mutex);
}

static void take_back(Lock *lock)
{
    lock->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    /* The arena may be halfway through a change. What is published in it stays valid, because the
     * child never frees it, and allocates from a new one. */
    if (lock->store)
        *lock->store = (Context){.color = lock->store->color};
}

static void after_fork_in_child(void)
{
    for (Lock *lock = locks; lock; lock = lock->next) {
        if (pthread_mutex_trylock(&lock->mutex) == 0)
            lock_release(lock);
        else
            take_back(lock);
    }
    pthread_mutex_unlock(&list_mutex);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
