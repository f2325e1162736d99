// Preloaded into jackd, which guards its registry with a System V semaphore. Our kernels have none.
int semget(void) { return 0; }
int semop(void) { return 0; }
