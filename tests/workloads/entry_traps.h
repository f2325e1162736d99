// Prints the registers and the stack at the first call of each address in $TRAPS, and at its return.
// A line has the pc, 8 integer registers, 16 floating-point ones and 64 words of stack.
// The trapped functions must not call each other.

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

static struct trap { char *at; uint32_t saved; int size, is_entry; } traps[128];
static int trap_count;

static void plant(uintptr_t address, int is_entry) {
    struct trap *trap = &traps[trap_count++];
    uint32_t undefined = sizeof(long) == 8 ? 0 : address & 1 ? 0xde00 : 0xe7f000f0;
    trap->at = (char *)(address & ~1ul);
    trap->size = address & 1 ? 2 : 4;
    trap->is_entry = is_entry;
    mprotect((void *)(address & ~4095ul), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(&trap->saved, trap->at, trap->size);
    memcpy(trap->at, &undefined, trap->size);
    __builtin___clear_cache(trap->at, trap->at + 4);
}

static void on_trap(int number, siginfo_t *info, void *opaque) {
    ucontext_t *context = (ucontext_t *)opaque;
    // In both frames, the floating-point registers follow a header.
#ifdef __aarch64__
    unsigned long *registers = (unsigned long *)context->uc_mcontext.regs;
    unsigned long *floats = (unsigned long *)context->uc_mcontext.__reserved + 2;
    unsigned long lr = registers[30], sp = registers[31], pc = registers[32], step = 2;
#else
    unsigned long *registers = &context->uc_mcontext.arm_r0, *floats = context->uc_regspace + 2;
    unsigned long sp = registers[13], lr = registers[14], pc = registers[15], step = 1;
#endif
    printf("%lx", pc);
    for (int i = 0; i < 8; i++) printf(" %lx", registers[i]);
    for (int i = 0; i < 16; i++) printf(" %lx", floats[i * step]);
    for (int i = 0; i < 64; i++) printf(" %lx", ((unsigned long *)sp)[i]);
    printf("\n");
    struct trap *trap = &traps[trap_count - 1];
    while (trap->at != (char *)pc) trap--;
    memcpy(trap->at, &trap->saved, trap->size);
    __builtin___clear_cache(trap->at, trap->at + 4);
    if (trap->is_entry) plant(lr, 0);
}

__attribute__((constructor)) static void plant_all(void) {
    static struct sigaction action;
    action.sa_sigaction = on_trap;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGILL, &action, 0);
    char *next = getenv("TRAPS");
    for (uintptr_t address; next && (address = strtoul(next, &next, 16));) plant(address, 1);
}
