// Goroutines whose stacks grow inside main.step. It starts once its input has a line or ends.
package main

import "fmt"

//go:noinline
func descend(depth int, value uint32) uint32 {
	var room [32]uint32
	for i := 0; i < 2000; i++ {
		value = value*1103515245 + 12345
		room[i%32] = value
	}
	if depth == 0 {
		return value
	}
	return descend(depth-1, value) + room[depth%32]
}

//go:noinline
func step(request uint32) uint32 { return descend(100, request) + 1 }

func main() {
	fmt.Scanln()
	results, sum := make(chan uint32), uint32(0)
	for request := uint32(0); request < 200; request++ {
		go func(request uint32) { results <- step(request) }(request)
	}
	for request := 0; request < 200; request++ {
		sum += <-results
	}
	fmt.Println("sum", sum)
}
