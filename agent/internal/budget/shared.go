package budget

import "sync/atomic"

// Shared is memory that is freed when the last of its holders lets go.
type Shared struct {
	holders atomic.Int32
	free    func()
}

// Share returns memory that its caller holds.
func Share(free func()) *Shared {
	s := &Shared{free: free}
	s.Hold()
	return s
}

// Hold adds a holder. Only a holder may call it.
func (s *Shared) Hold() { s.holders.Add(1) }

// Release is called once for each holder. It does not block.
func (s *Shared) Release() {
	if s.holders.Add(-1) == 0 {
		s.free()
	}
}
