// Goroutines whose stacks move, and which sleep, while they are in `handle`. Some recover from a panic.
package main

import (
	"fmt"
	"runtime"
	"time"
)

//go:noinline
func deepen(depth int) int {
	var frame [100]int
	frame[depth] = depth
	if depth > 0 {
		return deepen(depth-1) + frame[depth]
	}
	return 0
}

//go:noinline
func divide(a, b int) int { return a / b }

// Its frame is too large for a new goroutine, so Go grows the stack and then starts it again.
//
//go:noinline
func handle(request int) (sum int) {
	var frame [2000]int
	defer func() { recover() }()
	frame[request] = deepen(80)
	time.Sleep(time.Duration(5+request%4*10) * time.Millisecond)
	return divide(frame[request], request%5)
}

func main() {
	runtime.GOMAXPROCS(3)
	type answer struct {
		sum  int
		took time.Duration
	}
	const batches, batch = 5, 8
	answers, all := make(chan answer), answer{}
	for first := 0; first < batches*batch; first += batch {
		for request := first; request < first+batch; request++ {
			go func(request int) {
				start := time.Now()
				sum := handle(request)
				answers <- answer{sum, time.Since(start)}
			}(request)
		}
		for i := 0; i < batch; i++ {
			one := <-answers
			all = answer{all.sum + one.sum, all.took + one.took}
		}
	}
	fmt.Printf("timed main.handle %d %d\nresult %d\n", batches*batch, all.took, all.sum)
}
