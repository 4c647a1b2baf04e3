// Spends its time where Go's stacks are hard to follow, until its standard input is closed.
package main

import (
	"io"
	"os"
	"runtime"
	"time"
)

var kept []byte
var sum int

func mix(value, with int) int { return value*31 + with }

// This has no frame, so a walk by frame pointers skips its caller.
//
//go:noinline
func leaf(rounds int) (value int) {
	for round := 0; round < rounds; round++ {
		value = mix(value, round)
	}
	return
}

//go:noinline
func compute() { sum += leaf(500000) }

// The vdso runs on the thread's system stack.
//
//go:noinline
func readClock() {
	for round := 0; round < 10000; round++ {
		sum += time.Now().Nanosecond()
	}
}

// So does most of ReadMemStats.
//
//go:noinline
func readStatistics() {
	var statistics runtime.MemStats
	for round := 0; round < 100; round++ {
		runtime.ReadMemStats(&statistics)
	}
}

func main() {
	go func() {
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	for {
		compute()
		readClock()
		readStatistics()
		kept = make([]byte, 1<<16)
	}
}
