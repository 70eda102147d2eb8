package client

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	progressInterval = 200 * time.Millisecond
	progressBarWidth = 24
	clearLine        = "\r\x1b[K"
)

// progress keeps one line up to date on a terminal, until stop is called.
func (c console) progress(line func() string) (stop func()) {
	if !isTerminal(c.errs) {
		return func() {}
	}
	stopping := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for {
			_, _ = fmt.Fprint(c.errs, clearLine, line())
			select {
			case <-stopping:
				_, _ = fmt.Fprint(c.errs, clearLine)
				return
			case <-time.After(progressInterval):
			}
		}
	})
	return sync.OnceFunc(func() { close(stopping); drawing.Wait() })
}

func bar(fraction float64) string {
	fraction = min(max(fraction, 0), 1)
	filled := int(fraction * progressBarWidth)
	return fmt.Sprintf("[%s%s] %3.0f%% ", strings.Repeat("=", filled), strings.Repeat(" ", progressBarWidth-filled), fraction*100)
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// overProgress is a terminal's output, where each write first clears the line of progress.
type overProgress struct{ console }

func (o overProgress) Write(text []byte) (int, error) {
	n, err := o.out.Write(append([]byte(clearLine), text...))
	return max(n-len(clearLine), 0), err
}
