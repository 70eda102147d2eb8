package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/agent"
	"github.com/millrace/millrace/cmd/millrace/internal/cli"
)

// healthTimeout is just below the 5 s that a container's health check is usually given.
const healthTimeout = 4 * time.Second

func healthCommand() *cobra.Command {
	var (
		address string
		ready   bool
	)
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit 0 if the agent on this machine is alive",
		Long: "Ask an agent for /healthz, over HTTP or HTTPS as it offers. This is for a container's health check:\n" +
			"it sends no secret, and does not verify the agent's certificate.",
		Example: "  millrace health\n  millrace health --ready --http 127.0.0.1:8081",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if ready {
				return probe(cmd.Context(), address, "/readyz")
			}
			return probe(cmd.Context(), address, "/healthz")
		},
	}
	cmd.Flags().StringVar(&address, "http", agent.DefaultConfig().HTTP, "the agent's own --http `address`")
	cmd.Flags().BoolVar(&ready, "ready", false, "ask for /readyz, which also needs etcd and the bucket")
	return cmd
}

func probe(ctx context.Context, address, path string) error {
	address = strings.TrimPrefix(address, "http://")
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return cli.Usagef("--http is %q: write it as HOST:PORT", address)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	// HTTPS goes first, because the other order would put a failed handshake in the agent's log each time.
	resp, err := getDirect(ctx, "https://"+address+path, &tls.Config{InsecureSkipVerify: true}, nil)
	if errors.Is(err, http.ErrSchemeMismatch) {
		resp, err = getDirect(ctx, "http://"+address+path, nil, nil)
	}
	if err != nil {
		return fmt.Errorf("no agent answers (%w): check that it runs, and has the same --http", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s: see the agent's log", path, resp.Status)
	}
	return nil
}

// getDirect is a GET that ignores HTTP_PROXY, for addresses that mean something only where it runs.
func getDirect(ctx context.Context, url string, secure *tls.Config, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, header)
	return (&http.Client{Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}}).Do(req)
}
