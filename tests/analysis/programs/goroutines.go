// Prints the frames of this file that Go's own unwinder finds at each call of mark().
package main

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"
)

var printing sync.Mutex

//go:noinline
func mark() {
	counters := make([]uintptr, 512)
	frames := runtime.CallersFrames(counters[:runtime.Callers(2, counters)])
	var names []string
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasPrefix(frame.Function, "main.own") {
			names = append([]string{frame.Function}, names...)
		}
	}
	printing.Lock()
	fmt.Println(strings.Join(names, ";"))
	printing.Unlock()
}

// Large frames make the stack grow, which goes through the scheduler's stack.
//
//go:noinline
func ownGrow(depth int) byte {
	var large [4096]byte
	if depth == 0 {
		mark()
		return 0
	}
	large[depth] = ownGrow(depth - 1)
	return large[depth/2]
}

//go:noinline
func ownSend(to chan int, value int) {
	to <- value
	mark()
}

//go:noinline
func ownProducer(to chan int) {
	for i := 0; i < 20; i++ {
		ownSend(to, i)
	}
	close(to)
}

//go:noinline
func ownConsumer(from chan int, done chan bool) {
	for range from {
		mark()
		runtime.Gosched()
	}
	ownGrow(10)
	done <- true
}

//go:noinline
func ownPanic() {
	panic("on purpose")
}

//go:noinline
func ownRecover() {
	defer func() { _ = recover() }()
	ownPanic()
}

//go:noinline
func ownMain() {
	values, done := make(chan int), make(chan bool)
	go ownProducer(values)
	go ownConsumer(values, done)
	time.Sleep(time.Millisecond)
	mark()
	ownRecover()
	mark()
	<-done
	runtime.GC()
	mark()
}

func main() {
	ownMain()
}
