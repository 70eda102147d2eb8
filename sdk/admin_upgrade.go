package sdk

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/format"
)

// RaiseFormat finalizes an upgrade of Millrace: it raises the format in which the cluster stores things,
// after which older builds cannot join it. It is refused while any is running, and needs ALTER on the cluster.
func (a *Admin) RaiseFormat(ctx context.Context, to int16) error {
	const op = "raise the cluster's format"
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: format.Feature, MaxVersionLevel: to, UpgradeType: 1}}
	resp, err := req.RequestWith(ctx, a.client)
	if err != nil {
		return wrap(op, err)
	}
	return brokerError(op, kerr.ErrorForCode(resp.ErrorCode), deref(resp.ErrorMessage))
}
