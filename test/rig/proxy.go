package rig

import (
	"net"
	"sync"
	"time"
)

// Proxy forwards TCP connections from Addr to one server, over a link that a test can break.
type Proxy struct {
	Addr string

	target  string
	running sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	cut     bool
	stalled bool
	delay   time.Duration
	conns   map[net.Conn]struct{}
}

// StartProxy starts a proxy to the host:port target.
func StartProxy(t T, target string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: FreeAddr(t), target: target, conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	listener, err := net.Listen("tcp", p.Addr)
	Must(t, err)
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		p.running.Wait()
	})
	return p
}

// Cut closes every connection, and each new one, until Heal.
func (p *Proxy) Cut() {
	p.change(func() {
		p.cut, p.stalled = true, false
		for conn := range p.conns {
			_ = conn.Close()
		}
	})
}

// Stall holds all bytes back until Heal, and tells neither side: a partition rather than a crash.
func (p *Proxy) Stall() { p.change(func() { p.cut, p.stalled = false, true }) }

// Delay holds each piece of data back for d, in both directions, until Heal.
func (p *Proxy) Delay(d time.Duration) { p.change(func() { p.delay = d }) }

// Heal undoes Cut, Stall and Delay.
func (p *Proxy) Heal() { p.change(func() { p.cut, p.stalled, p.delay = false, false, 0 }) }

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *Proxy) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := net.DialTimeout("tcp", p.target, Patience)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	var cut bool
	p.change(func() { cut, p.conns[client], p.conns[server] = p.cut, struct{}{}, struct{}{} })
	defer p.change(func() {
		delete(p.conns, client)
		delete(p.conns, server)
	})
	if !cut {
		p.running.Go(func() { p.forward(client, server) })
		p.forward(server, client)
	}
}

func (p *Proxy) forward(to, from net.Conn) {
	defer func() { _ = to.Close() }()
	buf := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buf)
		p.hold()
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

func (p *Proxy) hold() {
	p.mu.Lock()
	for p.stalled {
		p.changed.Wait()
	}
	delay := p.delay
	p.mu.Unlock()
	time.Sleep(delay)
}
