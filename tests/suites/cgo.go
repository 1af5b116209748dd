// Calls C from many goroutines while Go preempts, profiles, collects, recovers from a fault and starts a child.
package main

// #include <unistd.h>
// static long work(long n) { volatile long sum = 0; while (n--) sum += n % 7; usleep(100); return sum; }
import "C"

import (
	"fmt"
	"io"
	"os/exec"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"syscall"
)

func main() {
	pprof.StartCPUProfile(io.Discard)
	var sum int64
	var all sync.WaitGroup
	for worker := 0; worker < 32; worker++ {
		all.Add(1)
		go func() {
			defer all.Done()
			for turn := 0; turn < 100; turn++ {
				atomic.AddInt64(&sum, int64(C.work(50000))+int64(len(make([]byte, 100000+turn))))
			}
		}()
	}
	all.Wait()
	said, err := exec.Command("echo", "child").Output()
	// With cgo this goes through glibc, and its signal 33, to every thread.
	fmt.Println(sum, string(said), err, syscall.Setuid(syscall.Getuid()))
	defer func() { fmt.Println(recover()) }()
	var nothing *int
	*nothing = 1
}
