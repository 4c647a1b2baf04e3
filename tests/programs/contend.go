// Parks goroutines and contends for a mutex, then writes Go's profiles of that both as text and as protobuf.
// Build it with `go build -trimpath contend.go`.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"
)

func receive(never chan int) { <-never }

//go:noinline
func idle(never chan int) { receive(never) }

//go:noinline
func hold(lock *sync.Mutex, done *sync.WaitGroup) {
	for round := 0; round < 50; round++ {
		lock.Lock()
		time.Sleep(200 * time.Microsecond)
		lock.Unlock()
	}
	done.Done()
}

func write(profile, suffix string, debug int) {
	file, err := os.Create(profile + suffix)
	if err != nil {
		panic(err)
	}
	defer file.Close()
	pprof.Lookup(profile).WriteTo(file, debug)
}

func main() {
	runtime.SetMutexProfileFraction(5)
	runtime.SetBlockProfileRate(1)
	never := make(chan int)
	for count := 0; count < 7; count++ {
		go idle(never)
	}
	pprof.Do(context.Background(), pprof.Labels("pool", "a \"b\", c", "tenant", "é\t1"), func(context.Context) {
		for count := 0; count < 3; count++ {
			go idle(never)
		}
	})
	var lock sync.Mutex
	var done sync.WaitGroup
	done.Add(4)
	for count := 0; count < 4; count++ {
		go hold(&lock, &done)
	}
	done.Wait()
	time.Sleep(50 * time.Millisecond)
	for _, profile := range []string{"mutex", "block", "goroutine", "threadcreate", "heap"} {
		write(profile, ".txt", 1)
		write(profile, ".pb.gz", 0)
	}
	write("goroutine", ".dump", 2)
}
