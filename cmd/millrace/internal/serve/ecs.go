package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
)

const (
	// ecsMetadataVariable is set by ECS in every container.
	ecsMetadataVariable = "ECS_CONTAINER_METADATA_URI_V4"
	// The endpoint may lag the container's start, so it is asked ecsTries times, ecsPause apart.
	ecsTries   = 5
	ecsPause   = 500 * time.Millisecond
	ecsTimeout = 2 * time.Second
	// maxECSAnswerBytes is far above the few KiB that describe a task.
	maxECSAnswerBytes = 1 << 20
)

// findZone fills in the zone under --zone-from-ecs.
func (o *options) findZone(ctx context.Context) (err error) {
	endpoint := os.Getenv(ecsMetadataVariable)
	switch {
	case !o.zoneFromECS:
		return nil
	case o.config.Zone != "":
		return cli.Usagef("pass either --zone or --zone-from-ecs")
	case endpoint == "":
		return cli.Usagef("--zone-from-ecs needs %s, which ECS sets: elsewhere, pass --zone", ecsMetadataVariable)
	}
	for try := 1; ; try++ {
		if o.config.Zone, err = ecsZone(ctx, endpoint); err == nil {
			return nil
		}
		if try == ecsTries {
			return fmt.Errorf("cannot learn the zone from ECS (%w): pass --zone instead", err)
		}
		select {
		case <-time.After(ecsPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func ecsZone(ctx context.Context, endpoint string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, ecsTimeout)
	defer cancel()
	resp, err := getDirect(ctx, endpoint+"/task", nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("it answers %s", resp.Status)
	}
	var task struct{ AvailabilityZone string }
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxECSAnswerBytes)).Decode(&task); err != nil {
		return "", err
	}
	if task.AvailabilityZone == "" {
		return "", errors.New("its answer names no zone")
	}
	return task.AvailabilityZone, nil
}
