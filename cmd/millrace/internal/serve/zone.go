package serve

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/tlsfiles"
	"github.com/millrace/millrace/internal/wait"
)

const (
	// ecsMetadataVariable is set by ECS in every container.
	ecsMetadataVariable = "ECS_CONTAINER_METADATA_URI_V4"
	// kubernetesHostVariable is set by Kubernetes in every container.
	kubernetesHostVariable = "KUBERNETES_SERVICE_HOST"
	// zoneLabel is where Kubernetes has a node's zone.
	zoneLabel = "topology.kubernetes.io/zone"
	// The platform's endpoint may lag the container's start, so it is asked zoneTries times, zonePause apart.
	zoneTries   = 5
	zonePause   = 500 * time.Millisecond
	zoneTimeout = 2 * time.Second
	// maxZoneAnswerBytes is above what describes a task or a node.
	maxZoneAnswerBytes = 2 << 20
)

// findZone fills in the zone under --zone-from-ecs or --zone-from-node.
func (o *options) findZone(ctx context.Context) (err error) {
	platform, ask := "ECS", ecsZone
	if o.zoneFromNode != "" {
		platform, ask = "Kubernetes", o.nodeZone
	}
	switch {
	case !o.zoneFromECS && o.zoneFromNode == "":
		return nil
	case o.config.Zone != "" || o.zoneFromECS && o.zoneFromNode != "":
		return cli.Usagef("pass either --zone or --zone-from-ecs or --zone-from-node")
	case o.zoneFromECS && os.Getenv(ecsMetadataVariable) == "":
		return cli.Usagef("--zone-from-ecs needs %s, which ECS sets: elsewhere, pass --zone", ecsMetadataVariable)
	case !o.zoneFromECS && os.Getenv(kubernetesHostVariable) == "":
		return cli.Usagef("--zone-from-node needs %s, which Kubernetes sets: elsewhere, pass --zone", kubernetesHostVariable)
	}
	for try := 1; ; try++ {
		asking, cancel := context.WithTimeout(ctx, zoneTimeout)
		o.config.Zone, err = ask(asking)
		if cancel(); err == nil {
			return nil
		}
		if try == zoneTries {
			return fmt.Errorf("cannot learn the zone from %s (%w): pass --zone instead", platform, err)
		}
		if !wait.For(ctx, zonePause) {
			return ctx.Err()
		}
	}
}

func ecsZone(ctx context.Context) (string, error) {
	var task struct{ AvailabilityZone string }
	err := getJSON(ctx, os.Getenv(ecsMetadataVariable)+"/task", nil, nil, &task)
	if err == nil && task.AvailabilityZone == "" {
		err = errors.New("its answer names no zone")
	}
	return task.AvailabilityZone, err
}

// nodeZone returns none for a node without the label, as in a cluster on one site.
func (o *options) nodeZone(ctx context.Context) (string, error) {
	token, err := os.ReadFile(filepath.Join(o.kubernetesCredentials, "token"))
	if err != nil {
		return "", err
	}
	secure, err := tlsfiles.Files{CA: filepath.Join(o.kubernetesCredentials, "ca.crt")}.Client(o.config.Logger)
	if err != nil {
		return "", err
	}
	var node struct {
		Metadata struct{ Labels map[string]string }
	}
	server := net.JoinHostPort(os.Getenv(kubernetesHostVariable), os.Getenv("KUBERNETES_SERVICE_PORT"))
	login := http.Header{"Authorization": {"Bearer " + strings.TrimSpace(string(token))}}
	err = getJSON(ctx, "https://"+server+"/api/v1/nodes/"+url.PathEscape(o.zoneFromNode), secure, login, &node)
	return node.Metadata.Labels[zoneLabel], err
}

func getJSON(ctx context.Context, url string, secure *tls.Config, header http.Header, answer any) error {
	resp, err := getDirect(ctx, url, secure, header)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("it answers %s", resp.Status)
	}
	return json.NewDecoder(io.LimitReader(resp.Body, maxZoneAnswerBytes)).Decode(answer)
}
