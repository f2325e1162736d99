// Frames, of which every tenth is late through a chain of three waits. Usage: late FRAMES
//
// `render` waits for a lock that `cache` holds, which reads a pipe from `loader`, which waits for a
// condition that `decoder` signals once it has done its work.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "../../include/stackwire-marks.h"

#define APART __attribute__((noipa))

static pthread_mutex_t textures = PTHREAD_MUTEX_INITIALIZER, images = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t decoded = PTHREAD_COND_INITIALIZER;
static sem_t refills, loads, decodes, is_locked;
static int loaded[2], is_decoded;
static volatile unsigned sink;

APART static void draw(void) {
    for (int i = 0; i < 20000; i++) sink += i;
}

APART static void inflate_texture(void) {
    for (int i = 0; i < 2000000; i++) sink += i; // the root
}

static void *decoder(void *unused) {
    while (sem_wait(&decodes) == 0) {
        inflate_texture();
        pthread_mutex_lock(&images);
        is_decoded = 1;
        pthread_cond_signal(&decoded);
        pthread_mutex_unlock(&images);
    }
    return unused;
}

static void *loader(void *unused) {
    while (sem_wait(&loads) == 0) {
        pthread_mutex_lock(&images);
        sem_post(&decodes);
        while (!is_decoded) pthread_cond_wait(&decoded, &images);
        is_decoded = 0;
        pthread_mutex_unlock(&images);
        if (write(loaded[1], "", 1) != 1) abort();
    }
    return unused;
}

static void *cache(void *unused) {
    for (char byte; sem_wait(&refills) == 0;) {
        pthread_mutex_lock(&textures);
        sem_post(&is_locked);
        sem_post(&loads);
        if (read(loaded[0], &byte, 1) != 1) abort();
        pthread_mutex_unlock(&textures);
    }
    return unused;
}

static void start(void *(*work)(void *), const char *name) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) != 0) abort();
    pthread_setname_np(thread, name);
}

int main(int count, char **arguments) {
    if (count != 2 || pipe(loaded) != 0) return 1;
    sem_t *all[] = {&refills, &loads, &decodes, &is_locked};
    for (int i = 0; i < 4; i++) sem_init(all[i], 0, 0);
    start(cache, "cache");
    start(loader, "loader");
    start(decoder, "decoder");
    pthread_setname_np(pthread_self(), "render");
    for (int frame = 1; frame <= atoi(arguments[1]); frame++) {
        stackwire_begin("frame");
        if (frame % 10 == 0) {
            sem_post(&refills);
            sem_wait(&is_locked);
        }
        pthread_mutex_lock(&textures);
        stackwire_begin("draw");
        draw();
        stackwire_end();
        pthread_mutex_unlock(&textures);
        stackwire_end();
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    }
}
