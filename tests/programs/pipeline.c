/* Three stages joined by queues of one item. The middle one does ten times the work of the
 * others. */
#define _GNU_SOURCE
#include <pthread.h>

enum { ITEMS = 20, WORK = 600000 };

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int is_full;
};

static struct queue parsed = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
static struct queue transformed = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};

static void turn(struct queue *queue, int is_full) {
    pthread_mutex_lock(&queue->lock);
    while (queue->is_full == is_full)
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->is_full = is_full;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->changed);
}

static void *parse(void *unused) {
    pthread_setname_np(pthread_self(), "parse");
    for (int item = 0; item < ITEMS; item++) {
        for (volatile long i = 0; i < WORK; i++) {}
        turn(&parsed, 1);
    }
    return unused;
}

static void *transform(void *unused) {
    pthread_setname_np(pthread_self(), "transform");
    for (int item = 0; item < ITEMS; item++) {
        turn(&parsed, 0);
        for (volatile long i = 0; i < 10 * WORK; i++) {}
        turn(&transformed, 1);
    }
    return unused;
}

static void *store(void *unused) {
    pthread_setname_np(pthread_self(), "store");
    for (int item = 0; item < ITEMS; item++) {
        turn(&transformed, 0);
        for (volatile long i = 0; i < WORK; i++) {}
    }
    return unused;
}

int main(void) {
    void *(*stages[])(void *) = {parse, transform, store};
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], 0, stages[i], 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], 0);
}
