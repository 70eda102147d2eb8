package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
)

func listen(address, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use: stop what listens there, or choose another port with %s", address, flag)
	case err != nil:
		return nil, fmt.Errorf("cannot listen on %q (%w): give %s a HOST:PORT of this machine", address, err, flag)
	}
	return listener, nil
}

// AdvertisedHosts returns the host that each listener's clients would be told.
func (c *Config) AdvertisedHosts() (hosts []string, err error) {
	for i := range c.Listen {
		address, err := c.advertised(i, 0)
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(address)
		hosts = append(hosts, host)
	}
	return hosts, nil
}

// advertised returns what a listener's clients are told. What --advertise leaves out comes from the listener.
func (c *Config) advertised(listener, boundPort int) (string, error) {
	var wish string
	if listener < len(c.Advertise) {
		wish = c.Advertise[listener]
	}
	host, port, err := net.SplitHostPort(wish)
	if err != nil {
		host, port = wish, "0"
	}
	if wish == "" {
		_, address := splitListen(c.Listen[listener])
		if host, _, _ = net.SplitHostPort(address); host == "" || net.ParseIP(host).IsUnspecified() {
			host, _ = os.Hostname()
		}
	}
	if port == "0" {
		port = strconv.Itoa(boundPort)
	}
	ip := net.ParseIP(host)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" || ip.IsUnspecified() || ip == nil && strings.ContainsAny(host, ":/ ") {
		return "", fmt.Errorf("clients cannot connect to %q: give --advertise a HOST:PORT at which they reach this agent", wish)
	}
	return net.JoinHostPort(host, port), nil
}

func isLoopback(listener net.Listener) bool { return listener.Addr().(*net.TCPAddr).IP.IsLoopback() }
