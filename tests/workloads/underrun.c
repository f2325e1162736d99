// Makes sound late: underrun STALLS [play]
//
// The thread `scanner` outranks all others, and spins in scan_library for 60 ms, STALLS times.
// With `play`, the thread `audio` plays silence meanwhile, and the program prints its underruns.
// It talks to the kernel itself, so that it needs no alsa-lib.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include <sound/asound.h>

enum { RATE = 48000, PERIOD = 480, PERIODS = 3, STALL_MS = 60, REST_MS = 400 };

static volatile int is_over;
static volatile unsigned sum;

static void check(int is_good, const char *what) {
    if (!is_good) {
        perror(what);
        exit(1);
    }
}

static void become(const char *name, int priority) {
    struct sched_param parameters = {.sched_priority = priority};
    pthread_setname_np(pthread_self(), name);
    errno = pthread_setschedparam(pthread_self(), SCHED_FIFO, &parameters);
    check(errno == 0, "SCHED_FIFO");
}

static long long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

__attribute__((noinline)) static void scan_library(void) {
    for (long long end = now_ms() + STALL_MS; now_ms() < end;)
        for (int i = 0; i < 50000; i++) sum += i;
}

static int open_card(void) {
    struct snd_pcm_hw_params wanted = {.rmask = ~0u};
    memset(wanted.masks, 0xff, sizeof wanted.masks);
    for (size_t i = 0; i < sizeof wanted.intervals / sizeof *wanted.intervals; i++)
        wanted.intervals[i].max = ~0u;
    wanted.masks[SNDRV_PCM_HW_PARAM_ACCESS] = (struct snd_mask){{1 << SNDRV_PCM_ACCESS_RW_INTERLEAVED}};
    wanted.masks[SNDRV_PCM_HW_PARAM_FORMAT] = (struct snd_mask){{1 << SNDRV_PCM_FORMAT_S16_LE}};
    const unsigned values[][2] = {
        {SNDRV_PCM_HW_PARAM_CHANNELS, 1},
        {SNDRV_PCM_HW_PARAM_RATE, RATE},
        {SNDRV_PCM_HW_PARAM_PERIOD_SIZE, PERIOD},
        {SNDRV_PCM_HW_PARAM_PERIODS, PERIODS},
    };
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        wanted.intervals[values[i][0] - SNDRV_PCM_HW_PARAM_FIRST_INTERVAL] =
            (struct snd_interval){.min = values[i][1], .max = values[i][1]};
    int card = open("/dev/snd/pcmC0D0p", O_RDWR);
    check(card >= 0 && ioctl(card, SNDRV_PCM_IOCTL_HW_PARAMS, &wanted) == 0, "the sound card");
    return card;
}

static void *play(void *unused) {
    static short silence[PERIOD];
    int card = open_card(), underruns = 0;
    become("audio", 50);
    check(ioctl(card, SNDRV_PCM_IOCTL_PREPARE) == 0, "prepare");
    while (!is_over) {
        struct snd_xferi transfer = {.buf = silence, .frames = PERIOD};
        if (ioctl(card, SNDRV_PCM_IOCTL_WRITEI_FRAMES, &transfer) == 0) continue;
        check(errno == EPIPE && ioctl(card, SNDRV_PCM_IOCTL_PREPARE) == 0, "write");
        underruns++;
    }
    ioctl(card, SNDRV_PCM_IOCTL_DRAIN);
    printf("%d underruns\n", underruns);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t audio;
    if (count > 2) pthread_create(&audio, NULL, play, NULL);
    become("scanner", 80);
    for (int stalls = atoi(arguments[1]); stalls > 0; stalls--) {
        usleep(REST_MS * 1000);
        scan_library();
    }
    usleep(REST_MS * 1000);
    is_over = 1;
    if (count > 2) pthread_join(audio, NULL);
}
