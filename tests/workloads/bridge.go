// Go calls C, which calls Go again. `mix` is inlined into `digest`.
package main

// extern void fromC(void);
// static volatile unsigned sink;
// __attribute__((noinline)) static void spin_in_c(void) { for (int i = 0; i < 300000; i++) sink++; }
// __attribute__((noinline)) static void in_c(void) { spin_in_c(); fromC(); sink++; }
import "C"

import "time"

var sink uint32

func mix(sum uint32) uint32 {
	for i := uint32(0); i < 300000; i++ {
		sum = sum*31 + i
	}
	return sum
}

//go:noinline
func digest() { sink = mix(sink) }

//export fromC
func fromC() { digest() }

//go:noinline
func crossOver() { C.in_c() }

func main() {
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); {
		crossOver()
	}
}
