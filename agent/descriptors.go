package agent

import (
	"math"
	"syscall"
)

const (
	// storeDescriptors is kept from clients, for etcd and the bucket: several times the requests that an
	// agent has in flight to them. Under a limit of less than twice that, they get half.
	storeDescriptors = 256
	// maxHTTPConnections bounds the HTTP listener, which gets at most an eighth of what is left for clients.
	maxHTTPConnections = 1024
)

// connectionLimits shares out what the process may have open, so that no number of clients can keep the
// agent from its stores.
func connectionLimits(wanted int) (kafka, http int) {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return wanted, maxHTTPConnections
	}
	all := int(min(limit.Cur, math.MaxInt32))
	clients := all - min(storeDescriptors, all/2)
	http = min(maxHTTPConnections, clients/8)
	return min(wanted, clients-http), http
}
