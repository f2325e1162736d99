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

// It has a frame, and calls nothing. On arm, it would take a call to zero an array of words.
//
//go:noinline
func shuffle(seed uint32) uint32 {
	table := [2]byte{byte(seed), 3}
	for i := uint32(0); i < 100; i++ {
		table[seed&1] += byte(i)
		seed = seed*31 + uint32(table[i&1])
	}
	return seed
}

func main() {
	sink = shuffle(sink)
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); {
		crossOver()
	}
}
