// Random chains of waits. Usage: relay SEED CHAINS
//
// In each span "chain-N", the main thread waits for an actor, which waits for the next, and so on
// to a root that works or sleeps. It prints N, the root's function, and the plan of each chain.
// Meanwhile there is much that a profiler could blame by mistake: a bystander, other work in each
// actor, further waiters for a lock, and messages that have nothing to do with the chain.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../include/stackwire-marks.h"

#define APART __attribute__((noipa))
#define CHECK(call) ((call) < 0 ? (perror(#call), exit(1)) : (void)0)
#define MOST_LINKS 5

enum kind { MUTEX, CONDITION, PIPE, UNIX, TCP, FLOCK, FCNTL, WAIT, PREEMPTION };
static const char *const KINDS[] = {"mutex", "condition", "pipe", "unix", "tcp",
                                    "flock", "fcntl", "wait", "preemption"};

// Between a waiter and the actor that it waits for.
struct link {
    enum kind kind;
    int is_process, has_noise, afterwards_us;
    int ends[2], ready[2];
    pthread_mutex_t mutex;
    pthread_cond_t condition;
    volatile int is_done;
};

// In memory that all the processes share.
static struct plan {
    int length, root, root_us;
    struct link links[MOST_LINKS];
} *plan;

static long long now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000LL + time.tv_nsec / 1000;
}

static inline __attribute__((always_inline)) void spin(int us) {
    for (long long end = now_us() + us; now_us() < end;)
        for (volatile int turn = 0; turn < 5000; turn++) {}
}

static volatile int calls;
APART static void compress(int us) { spin(us); }
APART static void checksum(int us) { spin(us); }
APART static void render(int us) { spin(us); }
APART static void back_off(int us) { usleep(us), calls++; }
APART static void settle(int us) { usleep(us), calls++; }
APART static void tidy_up(int us) { spin(us); }

// Those that work come first.
#define WORKING_ROOTS 3
static const struct {
    void (*run)(int);
    const char *name;
} ROOTS[] = {{compress, "compress"}, {checksum, "checksum"}, {render, "render"},
             {back_off, "back_off"}, {settle, "settle"}};

static void put(int fd, char byte) { CHECK(write(fd, &byte, 1)); }

static char get(int fd) {
    char byte = 0;
    CHECK(read(fd, &byte, 1));
    return byte;
}

static int is_lock(struct link *link) {
    return link->kind == MUTEX || link->kind == FLOCK || link->kind == FCNTL;
}

// Each of the link's two ends has the file open by itself.
static void set_lock(struct link *link, int end, int is_taken) {
    struct flock whole = {.l_type = is_taken ? F_WRLCK : F_UNLCK};
    if (link->kind == MUTEX)
        (is_taken ? pthread_mutex_lock : pthread_mutex_unlock)(&link->mutex);
    else if (link->kind == FLOCK)
        CHECK(flock(link->ends[end], is_taken ? LOCK_EX : LOCK_UN));
    else
        CHECK(fcntl(link->ends[end], F_OFD_SETLKW, &whole));
}

// It takes its turn with the mutex, or sends what the waiter has no use for.
static void *make_noise(void *argument) {
    struct link *link = argument;
    if (link->kind == MUTEX) {
        set_lock(link, 0, 1), tidy_up(500), set_lock(link, 0, 0);
        return NULL;
    }
    for (int times = 0; times < 3; times++)
        usleep(3000), put(link->ends[1], 'n');
    return NULL;
}

static void wait_for_next(struct link *link);

static void *act(void *argument) {
    struct link *link = argument;
    if (is_lock(link))
        set_lock(link, 1, 1), put(link->ready[1], 'r');
    if (link->kind == UNIX || link->kind == TCP)
        get(link->ends[1]);
    if (link->kind == PREEMPTION) {
        CHECK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){10}));
        link->is_done = 1;
    }
    if (link == &plan->links[plan->length - 1])
        ROOTS[plan->root].run(plan->root_us);
    else
        wait_for_next(link + 1);
    tidy_up(link->afterwards_us);
    if (is_lock(link)) {
        set_lock(link, 1, 0);
    } else if (link->kind == CONDITION) {
        pthread_mutex_lock(&link->mutex);
        link->is_done = 1;
        pthread_cond_signal(&link->condition);
        pthread_mutex_unlock(&link->mutex);
    } else if (link->kind < WAIT) {
        put(link->ends[1], 'd');
    }
    return NULL;
}

static void wait_for_next(struct link *link) {
    pthread_t actor, noise;
    pid_t child = 0;
    cpu_set_t first = {0};
    CPU_SET(0, &first);
    if (link->kind == PREEMPTION)
        CHECK(sched_setaffinity(0, sizeof first, &first));
    if (!link->is_process)
        pthread_create(&actor, NULL, act, link);
    else if (!(child = fork()))
        act(link), _exit(0);
    if (is_lock(link))
        get(link->ready[0]);
    if (link->has_noise)
        pthread_create(&noise, NULL, make_noise, link), sched_yield();
    if (is_lock(link)) {
        set_lock(link, 0, 1), set_lock(link, 0, 0);
    } else if (link->kind == CONDITION) {
        pthread_mutex_lock(&link->mutex);
        while (!link->is_done)
            pthread_cond_wait(&link->condition, &link->mutex);
        pthread_mutex_unlock(&link->mutex);
    } else if (link->kind == PREEMPTION) {
        while (!link->is_done)
            sched_yield();
    } else if (link->kind != WAIT) {
        if (link->kind != PIPE)
            put(link->ends[0], 'q');
        while (get(link->ends[0]) != 'd') {}
    }
    link->is_process ? waitpid(child, NULL, 0) : pthread_join(actor, NULL);
    if (link->has_noise)
        pthread_join(noise, NULL);
}

static void connect_on_loopback(int ends[2]) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, size));
    CHECK(listen(listener, 1));
    CHECK(getsockname(listener, (void *)&address, &size));
    CHECK(connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size));
    CHECK(ends[1] = accept(listener, NULL, NULL));
    close(listener);
}

static void draw(struct link *link, int is_last) {
    enum kind kind = is_last && rand() % 4 == 0 ? PREEMPTION : rand() % PREEMPTION;
    *link = (struct link){.kind = kind, .is_process = kind == WAIT || rand() % 2};
    link->has_noise = (kind == MUTEX || kind == PIPE || kind == UNIX) && rand() % 3 == 0;
    link->afterwards_us = rand() % 1500;
    pthread_mutexattr_t of_mutex;
    pthread_mutexattr_init(&of_mutex), pthread_mutexattr_setpshared(&of_mutex, link->is_process);
    pthread_mutex_init(&link->mutex, &of_mutex);
    pthread_condattr_t of_condition;
    pthread_condattr_init(&of_condition), pthread_condattr_setpshared(&of_condition, link->is_process);
    pthread_cond_init(&link->condition, &of_condition);
    CHECK(pipe(link->ready));
    if (kind == FLOCK || kind == FCNTL) {
        char path[] = "/tmp/relay-XXXXXX";
        CHECK(link->ends[0] = mkstemp(path));
        CHECK(link->ends[1] = open(path, O_RDWR));
        unlink(path);
    } else if (kind == TCP) {
        connect_on_loopback(link->ends);
    } else {
        CHECK(kind == UNIX ? socketpair(AF_UNIX, SOCK_STREAM, 0, link->ends) : pipe(link->ends));
    }
}

static void *stand_by(void *unused) {
    for (;;)
        usleep(7000), tidy_up(300);
    return unused;
}

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    srand(atoi(arguments[1]));
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_t bystander;
    pthread_create(&bystander, NULL, stand_by, NULL);
    for (int number = 0; number < atoi(arguments[2]); number++) {
        plan->length = 2 + rand() % (MOST_LINKS - 1);
        for (int at = 0; at < plan->length; at++)
            draw(&plan->links[at], at == plan->length - 1);
        int must_work = plan->links[plan->length - 1].kind == PREEMPTION;
        plan->root = rand() % (must_work ? WORKING_ROOTS : (int)(sizeof ROOTS / sizeof *ROOTS));
        plan->root_us = 15000 + rand() % 15000;
        char name[32];
        snprintf(name, sizeof name, "chain-%d", number);
        stackwire_begin(name);
        wait_for_next(plan->links);
        stackwire_end();
        printf("%s %s", name, ROOTS[plan->root].name);
        for (struct link *link = plan->links; link < plan->links + plan->length; link++) {
            printf(" %s%s", KINDS[link->kind], link->has_noise ? "+noise" : "");
            close(link->ends[0]), close(link->ends[1]), close(link->ready[0]), close(link->ready[1]);
        }
        puts(""), fflush(stdout);
    }
}
